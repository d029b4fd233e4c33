-- Finds what would make a consumer's script fail half way, since Redis undoes nothing.
-- Returns the type of each key, and the commands that this user may not run on the first.

local types, denied = {}, {}
for i, key in ipairs(KEYS) do types[i] = call('TYPE', key).ok end

-- Each command with the number of arguments that follow its key.
local NEEDED = {
  BLMOVE = 4, DEL = 0, EXISTS = 0, EXPIRE = 1, GET = 0, HDEL = 1, HGET = 1, HINCRBY = 2, HLEN = 0,
  HSET = 2, LINDEX = 1, LLEN = 0, LPOS = 1, LPUSH = 1, LRANGE = 2, LREM = 2, LSET = 2, LTRIM = 2,
  RPUSH = 1, SET = 1, ZADD = 2, ZCARD = 0, ZCOUNT = 2, ZMSCORE = 1, ZRANGE = 2, ZRANGEBYSCORE = 2,
  ZRANK = 1, ZREM = 1, ZREMRANGEBYRANK = 2,
}
-- Redis 6.2 cannot be asked.
if redis.acl_check_cmd then
  local filler = { KEYS[1], KEYS[1], KEYS[1], KEYS[1], KEYS[1] }
  for command, count in pairs(NEEDED) do
    if not redis.acl_check_cmd(command, unpack(filler, 1, count + 1)) then
      denied[#denied + 1] = command
    end
  end
  table.sort(denied)
end
return { types, denied }
