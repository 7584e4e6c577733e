-- Claims IP addresses for a request each. ARGV has an address and its milliseconds in turn.
-- Answers for each with 0 if it was free, and else with the milliseconds until it is.
local waits = {}
for index = 1, #ARGV, 2 do
    local key = KEYS[1] .. ':address:' .. ARGV[index]
    local is_free = redis.call('SET', key, '', 'NX', 'PX', ARGV[index + 1])
    waits[#waits + 1] = is_free and 0 or redis.call('PTTL', key) + 1
end
return waits
