-- Swaps members that were just leased for ones with `attempts` raised, as Laravel stores them.
-- ARGV: the lease's length, then each old member and its replacement.
-- Returns the indexes, from 0, of leases that are gone.

allow_when_full(leases)
local lost = {}
for i = 2, #ARGV, 2 do
  if call('ZRANK', leases, ARGV[i]) then
    call('ZADD', leases, score(now + ARGV[1] + i), ARGV[i + 1])
    call('ZREM', leases, ARGV[i])
  elseif not call('ZRANK', leases, ARGV[i + 1]) then
    lost[#lost + 1] = i / 2 - 1
  end
end
return lost
