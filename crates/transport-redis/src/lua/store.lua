-- Stores messages, each at once or after its delay.
-- KEYS: list, delayed set, and in Laravel's layout the notify list.
-- ARGV: padding stem, then a delay and a body for each message.

local list, delayed, notify = KEYS[1], KEYS[2], KEYS[3]

local at_once = {}
for i = 2, #ARGV, 2 do
  if ARGV[i] == '0' then at_once[#at_once + 1] = ARGV[i + 1] end
end

-- A key of the wrong type must fail before anything is stored.
if #at_once * 2 + 1 < #ARGV then call('ZCARD', delayed) end

push('RPUSH', list, notify, at_once)
for i = 2, #ARGV, 2 do
  if ARGV[i] ~= '0' then schedule(delayed, ARGV[i + 1], ARGV[i], ARGV[1], i / 2) end
end
