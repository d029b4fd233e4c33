-- Removes records, storing a message in place of those that have one.
-- KEYS[4..]: the target list and its delayed set; in Laravel's layout, also the notify lists of
-- the target and of the records.
-- ARGV[2..]: padding stem; then for each record its position, its value, a delay (empty to store
-- nothing) and the message.
-- Returns a 1 or a 0 for each record, by whether it was there, and the edit if any was.

local target, delayed, target_notify, notify = KEYS[4], KEYS[5], KEYS[6], KEYS[7]
local behind = catch_up()
if behind then return behind end

-- Only a peer's tool moves records without logging it, and then towards the head.
local taken, shift, scanned = {}, 0, 0
local function locate(position, value)
  local guess = position + shift
  if guess >= 0 and not taken[guess] and call('LINDEX', list, guess) == value then return guess end
  if scanned > 2000000 then return nil end
  scanned = scanned + position
  local matches = call('LPOS', list, value, 'COUNT', STEP + 1, 'MAXLEN', position + 1)
  for _, match in ipairs(matches) do
    if not taken[match] then
      shift = match - position
      return match
    end
  end
end

local positions, flags, at_once, later = {}, {}, {}, {}
for i = 3, #ARGV, 4 do
  local position = locate(tonumber(ARGV[i]), ARGV[i + 1])
  flags[#flags + 1] = position and '1' or '0'
  if position then
    positions[#positions + 1], taken[position] = position, true
    if ARGV[i + 2] == '0' then
      at_once[#at_once + 1] = ARGV[i + 3]
    elseif ARGV[i + 2] ~= '' then
      later[#later + 1] = i
    end
  end
end
if #positions == 0 then return { 'ok', version, { table.concat(flags) } } end

-- A key of the wrong type must fail before anything is stored.
if #later > 0 then call('ZCARD', delayed) end
if notify then call('LLEN', notify) end
begin_edit()
push('RPUSH', target, target_notify, at_once)
for index, i in ipairs(later) do schedule(delayed, ARGV[i + 3], ARGV[i + 2], ARGV[2], index) end

table.sort(positions)
local count = #positions
if positions[count] == count - 1 then
  call('LTRIM', list, count, -1)
else
  for i = 1, count do call('LSET', list, positions[i], GAP) end
  local nearer_the_tail = call('LLEN', list) - positions[1] < positions[count]
  call('LREM', list, nearer_the_tail and -count or count, GAP)
end
if notify then call('LTRIM', notify, count, -1) end

local head = unturned
for i = 1, count do
  if positions[i] < head then unturned = unturned - 1 end
end
local edit = 'remove ' .. table.concat(positions, ' ')
log(edit)
return { 'ok', version, { table.concat(flags), edit } }
