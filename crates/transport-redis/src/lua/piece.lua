-- Keeps one piece of a large argument for join.lua.
-- KEYS: the lease set, and the hash of pieces. ARGV: the piece's name, and its bytes.

allow_when_full(KEYS[1])
call('HSET', KEYS[2], ARGV[1], ARGV[2])
call('EXPIRE', KEYS[2], 60)
