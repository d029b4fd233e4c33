-- Puts back the arguments that came ahead in pieces. The last argument lists
-- `<position>:<number of pieces>` for each, and if there are any the last key is their hash.

local large = table.remove(ARGV)
for position, count in string.gmatch(large, '(%d+):(%d+)') do
  local pieces = {}
  for number = 1, tonumber(count) do
    pieces[number] = call('HGET', KEYS[#KEYS], position .. ':' .. number)
    if not pieces[number] then return redis.error_reply('ERR a piece of a large message is gone') end
  end
  ARGV[tonumber(position)] = table.concat(pieces)
end
if large ~= '' then call('DEL', KEYS[#KEYS]) end
