-- Acknowledges the last batch and reserves the next, in one call.
-- KEYS: ready, processing, deadlines. ARGV: batch size, token, deadline, then the last batch's bodies.
local token, members = ARGV[2] .. ':', {}
for i = 4, #ARGV do
  members[i - 3] = token .. ARGV[i]
  redis.call('LREM', KEYS[2], 1, ARGV[i])
end
if #members > 0 then redis.call('ZREM', KEYS[3], unpack(members)) end

local bodies = redis.call('LPOP', KEYS[1], ARGV[1])
if not bodies then return {} end
local leases = {}
for i, body in ipairs(bodies) do
  leases[2 * i - 1], leases[2 * i] = ARGV[3], token .. body
end
redis.call('RPUSH', KEYS[2], unpack(bodies))
redis.call('ZADD', KEYS[3], unpack(leases))
return bodies
