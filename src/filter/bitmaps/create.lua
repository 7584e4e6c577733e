-- Makes the shard KEYS[1], unless it is there. ARGV: the id of its filter or job, and its layers.
local home = KEYS[1]
local id = ARGV[1]
local layers = ARGV[2]
if redis.call('EXISTS', home) == 0 then
    if layers ~= '' then
        redis.call('SETBIT', home .. ':bits:0', string.format('%d', struct.unpack('<d', layers) - 1), 0)
    end
    redis.call('HSET', home, 'id', id, 'layers', layers, 'held', 0)
end
return redis.call('HGET', home, 'id')
