-- What passes over one list share. A pass knows its records by position, so every change that
-- moves them is logged in `edits`, for other passes to replay. The hash `pass` has the log's
-- `version` and, while the list is turned, how many records at its head are still `unturned`.
-- ARGV[1]: the version that the caller has seen.
-- Every script returns a status, the version, and a list of strings.

local list, pass, edits = KEYS[1], KEYS[2], KEYS[3]
local version = tonumber(call('HGET', pass, 'version')) or 0
local unturned = tonumber(call('HGET', pass, 'unturned')) or 0

-- The reply for a caller that must catch up first, if it must.
local function catch_up()
  local known = tonumber(ARGV[1])
  if known == version then return nil end
  -- The log expires when idle, and then starts again from zero.
  local missed = known > version and version or version - known
  if missed > call('LLEN', edits) then return { 'lost', version, {} } end
  return { 'behind', version, missed > 0 and call('LRANGE', edits, -missed, -1) or {} }
end

-- Changes nothing, but fails early for a user who may not remove, and lets a full server go on.
local function begin_edit()
  call('LREM', edits, 1, GAP)
end

local function log(edit)
  version = version + 1
  call('RPUSH', edits, edit)
  call('LTRIM', edits, -4096, -1)
  call('EXPIRE', edits, 3600)
  call('HSET', pass, 'version', version, 'unturned', unturned)
  -- A turned list's true order must be remembered until a pass restores it.
  if unturned > 0 then call('PERSIST', pass) else call('EXPIRE', pass, 3600) end
end
