-- The list layout. A leased message is an entry of `processing` and a member `<token>:<entry>` of
-- `leases`. Our tokens are OURS, the time (13 hex digits), a nonce (5), an index (3) and the
-- message's crash count (4), so an ack has no count to clear.

local ready, leases, delayed, dead, claim, processing, crashes = unpack(KEYS)
local notify, dead_notify = nil, nil

local OURS = 'babe1c0'

local function crashes_in(member)
  return string.sub(member, 1, 7) == OURS and tonumber(string.sub(member, 29, 32), 16) or 0
end

-- The hash `crashes` counts for messages that are waiting. Identical bodies are interchangeable,
-- so each digest has a stack of counts: `<digest>` is its height and `<digest>:<n>` an item.
local function push_count(body, count)
  local digest = redis.sha1hex(body)
  local height = call('HINCRBY', crashes, digest, 1)
  call('HSET', crashes, digest .. ':' .. height, math.min(count, 65535))
end

local function pop_count(body)
  local digest = redis.sha1hex(body)
  local height = call('HGET', crashes, digest)
  if not height then return 0 end
  local top = digest .. ':' .. height
  local count = call('HGET', crashes, top)
  call('HDEL', crashes, top)
  if call('HINCRBY', crashes, digest, -1) <= 0 then call('HDEL', crashes, digest) end
  return tonumber(count) or 0
end

-- Carries a lease's crash count over to the copy that waits again, until `due` if it is delayed.
local function keep_count(member, body, due)
  local count = crashes_in(member)
  if count == 0 then return end
  push_count(body, count)
  if due and due > tonumber(call('HGET', crashes, 'until') or 0) then
    call('HSET', crashes, 'until', string.format('%.0f', due))
  end
end

-- Compares in place, since cutting the entry out of the member would make Lua hash it again.
local function is_entry_of(member, entry)
  return entry and #entry + 33 == #member and string.find(member, entry, 34, true)
end

-- Removes the entries of ended leases, given their sorted `ranks` and the member at each rank.
--
-- LREM scans from the head, which is dear when many messages finish out of order. But leases sort
-- in the order they were taken, so a rank is nearly always the entry's position as well. Renewals
-- and peers' entries shift that, and one search then corrects the guess for the ranks that follow.
local function remove_entries(ranks, members)
  local done, shift, gaps = 0, 0, 0
  local run = 0
  while ranks[run + 1] == run do run = run + 1 end
  if run > 0 then
    local head = call('LRANGE', processing, 0, run - 1)
    while done < run and is_entry_of(members[done], head[done + 1]) do done = done + 1 end
    if done > 0 then call('LTRIM', processing, done, -1) end
    shift = -done
  end
  for i = done + 1, #ranks do
    local rank = ranks[i]
    -- Redis would format a number as a float, which is slower.
    local position = string.format('%d', rank + shift)
    if not is_entry_of(members[rank], call('LINDEX', processing, position)) then
      position = call('LPOS', processing, string.sub(members[rank], 34))
      if position then shift = position - rank end
    end
    if position then
      call('LSET', processing, position, GAP)
      gaps = gaps + 1
    end
  end
  if gaps > 0 then call('LREM', processing, gaps, GAP) end
end
