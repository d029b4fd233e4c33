-- Reads a page. ARGV[2..]: LRANGE or ZRANGE, the first position, the count and the byte budget.

return catch_up()
  or { 'ok', version, read(ARGV[2], list, tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])) }
