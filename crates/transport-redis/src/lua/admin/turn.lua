-- Moves records from the head to the tail, so that a pass can go on working near the head. Every
-- record stays on the list, and a whole turn restores their order.
-- ARGV[2..]: the pass's id, and how many to move, or 0 to go on towards a whole turn.
-- Returns the edit, or nothing when there is nothing to move or another pass is turning the list.

local id, wanted = ARGV[2], tonumber(ARGV[3])
local behind = catch_up()
if behind then return behind end

local turner = call('HMGET', pass, 'turner', 'turner_until')
local contested = unturned > 0 and turner[1] ~= id and (tonumber(turner[2]) or 0) > now
if contested or (wanted == 0 and unturned == 0) then return { 'ok', version, {} } end

begin_edit()
local length = call('LLEN', list)
if unturned == 0 or unturned > length then unturned = length end
local count, moved, bytes = math.min(wanted > 0 and wanted or STEP, unturned, STEP), 0, 0
while moved < count and bytes < STEP_BYTES do
  bytes, moved = bytes + #call('LMOVE', list, list, 'LEFT', 'RIGHT'), moved + 1
end
unturned = unturned - moved

local edit = 'turn ' .. moved .. ' ' .. length
call('HSET', pass, 'turner', id, 'turner_until', string.format('%.0f', now + 3000000))
log(edit)
return { 'ok', version, { edit } }
