-- The part of a reserve that is particular to Laravel's layout. The members still have their old
-- `attempts`, which stamp.lua raises before any handler runs.

-- Leases `bodies` until `deadline`. Returns the members, and a mark that they all carry.
local function lease(bodies, deadline, stem)
  local members, scored = {}, {}
  for i = 1, #bodies do
    members[i] = bodies[i] .. padding(stem, i)
    scored[2 * i - 1], scored[2 * i] = score(deadline + i), members[i]
  end
  call('LTRIM', notify, #bodies, -1)
  call('ZADD', leases, unpack(scored))
  return members, stem
end

-- Puts a leased member back at the head, uncounted, if it carries `mark`.
local function undo(member, mark)
  local added = #padding(mark, 0)
  if string.sub(member, -added, -added + #mark - 1) ~= mark then return end
  push('LPUSH', ready, notify, { string.sub(member, 1, -added - 1) })
  call('ZREM', leases, member)
end

-- Requeues expired members, and returns how many it dealt with.
local function recover(members)
  push('RPUSH', ready, notify, members)
  return #members
end

local function tidy() end
