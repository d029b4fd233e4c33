-- Ends leases that are still held. A copy is stored before its original is removed.
-- ARGV: a padding stem and 'mixed', then for each lease its member, an action, a delay and a body.
-- Or a list of runs and 'acks', then only the members.
-- Returns an index from 0 and a cause for each lease that did not end. No cause means it was gone.

local stem, stride = ARGV[1], ARGV[2] == 'acks' and 1 or 4

local function store(index, member, action, delay, body)
  if action == 'ack' then return end
  if action == 'dead' then return push('RPUSH', dead, dead_notify, { body }) end
  local due
  if delay == '0' then
    push(action == 'give_back' and 'LPUSH' or 'RPUSH', ready, notify, { body })
  else
    body, due = schedule(delayed, body, delay, stem, index), now + delay + index
  end
  -- The copy is stored, so the lease must end even if its count cannot be kept.
  if action ~= 'retry' then pcall(keep_count, member, body, due) end
end

-- A run `<first>-<last>` is members, by index from 0, that one reserve leased one after another.
-- Under one score nothing else sorts among them, so its two ends can show that all are still held.
local function ranks_in_runs(runs)
  local known = {}
  for from, to in string.gmatch(runs, '(%d+)%-(%d+)') do
    local first, last = from + 3, to + 3
    local scores = call('ZMSCORE', leases, ARGV[first], ARGV[last])
    if scores[1] and scores[1] == scores[2] then
      local rank = call('ZRANK', leases, ARGV[first])
      if call('ZRANK', leases, ARGV[last]) - rank == last - first then
        for i = first, last do known[i] = rank + i - first end
      end
    end
  end
  return known
end

allow_when_full(leases)
local ranks, members, misses, ended, index = {}, {}, {}, 0, 0
local known = stride == 1 and ranks_in_runs(ARGV[1]) or {}
for i = 3, #ARGV, stride do
  local member = ARGV[i]
  local rank, cause = known[i] or call('ZRANK', leases, member), nil
  if not rank or members[rank] then
    cause = ''
  elseif stride > 1 then
    local stored, failure = pcall(store, index, unpack(ARGV, i, i + 3))
    if not stored then cause = error_text(failure) end
  end
  if cause then
    misses[#misses + 1] = { index, cause }
  else
    ended = ended + 1
    ranks[ended], members[rank] = rank, member
  end
  index = index + 1
end
if ended == 0 then return misses end

table.sort(ranks)
if ranks[ended] - ranks[1] + 1 == ended then
  call('ZREMRANGEBYRANK', leases, ranks[1], ranks[ended])
else
  local scattered = {}
  for i = 1, ended do scattered[i] = members[ranks[i]] end
  call('ZREM', leases, unpack(scattered))
end
remove_entries(ranks, members)
return misses
