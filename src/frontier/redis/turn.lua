-- Begins or ends a server's turn with a catalog's table. This follows bloom.lua, on the job's first partition.
--
-- The table has a *version*, which each turn that writes replaces with a random one. A turn writes only if the version
-- is the one that it began with, so the lock only spares servers the repeating of turns.

local request = cjson.decode(ARGV[1])

-- Each member is a row: its key, a zero byte and its value.
local ROWS = home .. ':rows'
local KEY_BYTES = 21
-- For each of the last turns, the version that it began with and its writes to the rows that servers have in memory.
local NEWS, MAX_NEWS = home .. ':news', 256
-- The server that has its turn, and the one that has asked for the next.
local LOCK = home .. ':turn'
local NEXT, NEXT_MILLISECONDS = home .. ':next', 50

local id, version, size = unpack(call('HMGET', home, 'id', 'rows:version', 'rows:size'))
version = version or ''
need(id == request.job, home)
need(call('ZCARD', ROWS) == tonumber(size or 0), ROWS)

local function is_others(key)
    local server = call('GET', key)
    return server and server ~= request.server
end

-- A full Redis refuses a script whose first write can add data, and no later write. Turns must go on, or nothing could
-- be deleted. So this is a first write that adds nothing.
local function allow_writes()
    call('HDEL', home, 'no such field')
end

-- Answers with nothing if it has to wait. Otherwise it answers whether Redis is full, and then with the version and the
-- news since `request.version`, latest first.
local function begin_turn()
    if is_others(LOCK) or is_others(NEXT) then
        allow_writes()
        call('SET', NEXT, request.server, 'NX', 'PX', NEXT_MILLISECONDS)
        return {}
    end
    local room = 'free'
    if redis.pcall('SET', LOCK, request.server, 'PX', integer(request.lock)).err then
        -- With any other cause it fails again.
        allow_writes()
        call('SET', LOCK, request.server, 'PX', request.lock)
        room = 'full'
    end
    call('DEL', NEXT)
    if version == request.version then
        return { room, version }
    end
    local answer = { room, version }
    for place = 0, call('LLEN', NEWS) - 1 do
        local before, writes = string.match(call('LINDEX', NEWS, place), '^(%x*) (.*)$')
        answer[#answer + 1] = writes
        if before == request.version then
            return answer
        end
    end
    return { room, version }
end

-- ARGV[2] is the news. Each later argument is a key to delete, or a member to add.
local function end_turn()
    allow_writes()
    if not is_others(LOCK) then
        call('DEL', LOCK)
    end
    if version ~= request.version then
        -- The answer to this very call may have been lost.
        return version == request.new_version
    elseif not request.new_version then
        return true
    end
    for index = 3, #ARGV do
        local argument = ARGV[index]
        if #argument == KEY_BYTES then
            raw_call('ZREMRANGEBYLEX', ROWS, '[' .. argument, '(' .. argument .. '\1')
        else
            raw_call('ZADD', ROWS, '0', argument)
        end
    end
    for _, change in ipairs(request.counts) do
        call('HINCRBY', home, 'count:' .. change[1], change[2])
    end
    call('LPUSH', NEWS, version .. ' ' .. ARGV[2])
    call('LTRIM', NEWS, 0, MAX_NEWS - 1)
    call('HSET', home, 'rows:version', request.new_version, 'rows:size', call('ZCARD', ROWS))
    return true
end

if request.is_end then
    return end_turn() and 1 or 0
end
return begin_turn()
