-- Restarts leases that are still held.
-- KEYS: the lease set. ARGV: the lease's length, then the members.
-- Returns the indexes, from 0, of leases that are gone.

local leases, deadline, lost = KEYS[1], score(now + ARGV[1]), {}
allow_when_full(leases)
for i = 2, #ARGV do
  if call('ZRANK', leases, ARGV[i]) then
    call('ZADD', leases, 'XX', deadline, ARGV[i])
  else
    lost[#lost + 1] = i - 2
  end
end
return lost
