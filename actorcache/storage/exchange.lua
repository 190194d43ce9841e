-- One exchange with one realm; backend.py says what it does. Times are milliseconds on Redis's clock.
-- ARGV[1] is the request as JSON, and each further one is the data of a put.
local meta, records, ends, tags, journal, intents, leases = unpack(KEYS)
-- records: KEY -> data; KEY@ -> "born size"; KEY# -> its tags, each ended by a newline
-- ends, tags, journal: sorted sets of KEY by its end, "TAG\1KEY" by text, "POSITION EVENT" by position
-- intents: ID -> "end event"; leases: KEY -> "end head worker"
-- Each has the member "" too, so that a key which Redis evicted is told from an empty one.
local call, request = redis.call, cjson.decode(ARGV[1])
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number) return string.format('%.0f', number) end

-- A restart or a failover may bring back records whose invalidation it lost.
local info = redis.pcall('INFO', 'server')
local at = type(info) == 'string' and string.find(info, 'run_id:', 1, true)
local server = at and string.sub(info, at + 7, at + 46)
local known = call('HMGET', meta, 'generation', 'head', 'bytes', 'server', 'expires')
local generation, head, bytes, expires = known[1], tonumber(known[2]), tonumber(known[3]), tonumber(known[5])
local needed = now

local function empty()
  call('UNLINK', records, ends, tags)
  call('HSET', records, '', '')
  call('ZADD', ends, '+inf', '')
  call('ZADD', tags, 0, '')
  bytes, expires = 0, 0
end

if call('EXISTS', unpack(KEYS)) < #KEYS or (server and known[4] ~= '' and known[4] ~= server) then
  call('UNLINK', meta, journal, intents, leases)
  empty()
  generation, head = time[1] .. '.' .. time[2] .. '.' .. request.worker, 0
  call('HSET', meta, 'generation', generation, 'head', 0, 'bytes', 0, 'server', server or '')
  call('ZADD', journal, '-inf', '')
  call('HSET', intents, '', '')
  call('HSET', leases, '', '')
end
local bytes_before = bytes

local function remove(key)
  local about = call('HMGET', records, key .. '@', key .. '#')
  if not about[1] then return 0 end
  for tag in string.gmatch(about[2], '([^\n]*)\n') do call('ZREM', tags, tag .. '\1' .. key) end
  call('HDEL', records, key, key .. '@', key .. '#')
  call('ZREM', ends, key)
  bytes = bytes - tonumber(string.match(about[1], ' (%d+)'))
  return 1
end

local function remove_between(low, high, pattern, within, unless)
  local count = 0
  -- `low` itself is left out: it is a member only if it is "", which is no tag.
  for _, member in ipairs(call('ZRANGEBYLEX', tags, '(' .. low, '(' .. high)) do
    local tag, key = string.match(member, '^(.*)\1(.*)$')
    local matches = not pattern or string.match(tag, pattern)
    if unless and unless ~= '' and call('ZSCORE', tags, unless .. '\1' .. key) then matches = false end
    for _, other in ipairs(within) do
      matches = matches and call('ZSCORE', tags, other .. '\1' .. key)
    end
    if matches then count = count + remove(key) end
  end
  return count
end

-- A full Redis refuses a script whose first write adds something. Invalidations must get through.
if #request.changes + #request.intents > 0 then call('HDEL', meta, 'nothing') end

local accepted = generation == request.generation and head == request.head
if accepted and #request.puts > 0 then
  for n, put in ipairs(request.puts) do
    local key, put_tags, age, life, size = unpack(put)
    if life > 0 then call('HSET', meta, 'written', whole(now)) end -- Fails here if Redis is full.
    remove(key)
    if life > 0 and size <= request.max_bytes then
      local about = whole(now - math.ceil(age * 1000)) .. ' ' .. whole(size)
      call('HSET', records, key, ARGV[n + 1], key .. '@', about, key .. '#', table.concat(put_tags, '\n') .. '\n')
      call('ZADD', ends, whole(now + life * 1000), key)
      for _, tag in ipairs(put_tags) do call('ZADD', tags, 0, tag .. '\1' .. key) end
      bytes, needed = bytes + size, math.max(needed, now + math.min(life, 1e10) * 1000)
    end
  end
  while bytes > request.max_bytes and remove(call('ZRANGE', ends, 0, 0)[1]) > 0 do end
end

local dropped = 0
for _, change in ipairs(request.changes) do
  if change.everything then
    dropped = dropped + call('ZCARD', ends) - 1
    empty()
  else
    for _, tag in ipairs(change.tags) do
      dropped = dropped + remove_between(tag .. '\1', tag .. '\2', nil, change.within, change.unless)
    end
    for _, parts in ipairs(change.patterns) do
      local escaped = {}
      for n, part in ipairs(parts) do escaped[n] = string.gsub(part, '%p', '%%%0') end
      local pattern = '^' .. table.concat(escaped, '.*') .. '$'
      dropped = dropped + remove_between(parts[1], parts[1] .. '\127', pattern, change.within, change.unless)
    end
    if change.spare ~= '' then
      dropped = dropped + remove_between('rules:', change.spare, nil, {})
        + remove_between(change.spare .. '\2', 'rules;', nil, {})
    end
  end
  head = head + 1
  call('ZADD', journal, head, whole(head) .. ' ' .. change.event)
end
if #request.changes > 0 then
  call('HSET', meta, 'head', whole(head))
  call('ZREMRANGEBYSCORE', journal, 0, head - request.journal)
end

for _, intent in ipairs(request.intents) do
  call('HSET', intents, intent[1], whole(now + intent[2] * 1000) .. ' ' .. intent[3])
end
for _, id in ipairs(request.withdrawn) do call('HDEL', intents, id) end

local function lease_on(key)
  local until_, since, worker = string.match(call('HGET', leases, key) or '', '^(%d+) (%d+) (.*)$')
  return tonumber(until_), since, worker
end

local function take(key, seconds, since)
  call('HSET', leases, key, whole(now + seconds * 1000) .. ' ' .. since .. ' ' .. request.worker)
end

for _, lease in ipairs(request.leases) do
  local _, since, worker = lease_on(lease[1])
  if worker == request.worker then
    if lease[2] > 0 then take(lease[1], lease[2], since)
    elseif accepted then call('HDEL', leases, lease[1]) end
  end
end

local reply = {generation, head, accepted and 1 or 0, dropped, 0, {}}
for _, get in ipairs(request.gets) do
  local data, about = unpack(call('HMGET', records, get.key, get.key .. '@'))
  local age, leased_at = about and now - tonumber(string.match(about, '^%S+')) or -1, -1
  if age < 0 or tonumber(call('ZSCORE', ends, get.key)) <= now then data, age = '', 0 end
  if get.lease > 0 and (data == '' or age >= get.fresh * 1000) then
    local until_, since, worker = lease_on(get.key)
    if worker and worker ~= request.worker and until_ > now then leased_at = tonumber(since)
    else take(get.key, get.lease, whole(head)) end
  end
  for _, item in ipairs({data, age, leased_at}) do reply[#reply + 1] = item end
end

if request.sweep then
  for _, key in ipairs(call('ZRANGEBYSCORE', ends, '-inf', whole(now), 'LIMIT', 0, 2000)) do remove(key) end
  for _, key in ipairs(call('HKEYS', leases)) do
    if (lease_on(key) or now) < now then call('HDEL', leases, key) end
  end
  call('HSET', meta, 'written', whole(now))
end
if bytes ~= bytes_before or expires == 0 then call('HSET', meta, 'bytes', whole(bytes)) end

-- A realm that nobody uses goes by itself, an hour or two after its last record has ended.
if expires < needed + 3600000 then
  expires = whole(math.max(needed + 7200000, tonumber(known[5]) or 0))
  call('HSET', meta, 'expires', expires)
  for _, key in ipairs(KEYS) do call('PEXPIREAT', key, expires) end
end

if generation == request.generation and request.head <= head and request.head >= head - request.journal then
  reply[5] = head > request.head and call('ZRANGEBYSCORE', journal, '(' .. whole(request.head), '+inf') or {}
end
local all = call('HGETALL', intents)
for n = 1, #all, 2 do
  local until_, event = string.match(all[n + 1], '^(%d+) (.*)$')
  if until_ then table.insert(reply[6], {all[n], tonumber(until_) <= now and 1 or 0, event}) end
end
return reply
