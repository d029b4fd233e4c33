-- Starts a pass. ARGV[2]: LLEN or ZCARD. Returns the length and the unturned count.

return { 'ok', version, { tostring(call(ARGV[2], list)), tostring(unturned) } }
