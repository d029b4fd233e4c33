-- Counts a queue's messages.
-- KEYS: the ready list, the delayed set, what is in flight, then each list of dead letters.
-- ARGV: the command that counts KEYS[3].
-- Returns the ready, delayed, in-flight and dead counts, the time, and the first ready message.

local dead = 0
for i = 4, #KEYS do dead = dead + call('LLEN', KEYS[i]) end
return {
  call('LLEN', KEYS[1]), call('ZCARD', KEYS[2]), call(ARGV[1], KEYS[3]), dead, now,
  call('LINDEX', KEYS[1], 0),
}
