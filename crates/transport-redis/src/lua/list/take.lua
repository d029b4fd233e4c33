-- The list layout's part of a reserve.

-- Leases `bodies` until `deadline`. Returns the members, and a mark that they all carry.
local function lease(bodies, deadline, nonce)
  local mark = OURS .. string.format('%06x%07x', math.floor(now / 2 ^ 28) % 2 ^ 24, now % 2 ^ 28)
    .. nonce
  local counted, due = call('EXISTS', crashes) == 1, score(deadline)
  local members, scored, format = {}, {}, string.format
  for i = 1, #bodies do
    local body = bodies[i]
    local suffix = counted and format('%03x%04x:', i, pop_count(body)) or format('%03x0000:', i)
    local member = mark .. suffix .. body
    members[i], scored[2 * i - 1], scored[2 * i] = member, due, member
  end
  if counted and call('HLEN', crashes) == 1 then call('HDEL', crashes, 'until') end
  call('RPUSH', processing, unpack(bodies))
  call('ZADD', leases, unpack(scored))
  return members, mark
end

-- Puts a leased member back at the head, uncounted, if it carries `mark`.
local function undo(member, mark)
  if string.sub(member, 1, #mark) ~= mark then return end
  local body = string.sub(member, 34)
  call('LPUSH', ready, body)
  call('ZREM', leases, member)
  call('LREM', processing, -1, body)
  keep_count(member, body)
end

-- Requeues expired members with a crash counted, and returns how many it dealt with. As in the
-- other SDKs, a malformed member or one whose entry is gone is only dropped.
local function recover(members)
  local handled, scanned, gaps = 0, 0, 0
  call('HLEN', crashes)
  while handled < #members and scanned < 500000 do
    handled = handled + 1
    local member = members[handled]
    local body = string.sub(member, 34)
    local position = string.sub(member, 33, 33) == ':' and call('LPOS', processing, body)
    if position then
      call('RPUSH', ready, body)
      push_count(body, crashes_in(member) + 1)
      if position == 0 then
        call('LTRIM', processing, 1, -1)
      else
        call('LSET', processing, position, GAP)
        gaps = gaps + 1
      end
    end
    scanned = scanned + (position or call('LLEN', processing))
  end
  if gaps > 0 then call('LREM', processing, gaps, GAP) end
  return handled
end

-- With nothing waiting, any count that is left belongs to a message that a peer took.
local function tidy()
  if call('EXISTS', crashes) == 1 and tonumber(call('HGET', crashes, 'until') or 0) < now then
    call('DEL', crashes)
  end
end
