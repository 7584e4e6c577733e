-- Sets the bits of another shard's first layer in this one's. ARGV: the filter's id, a key that holds a copy of those
-- bits, how many keys the other holds, and by what factor an estimate may be over. Answers 0 if they do not fit.
open_filter(ARGV[1])
local bits = home .. ':bits:0'
local copy = ARGV[2]
local plan, held = unpack(call('HMGET', home, 'layers', 'held'))
local length, hashes, limit = struct.unpack('<ddd', plan)
held = tonumber(held)
local others = tonumber(ARGV[3])
need(call('STRLEN', copy) * 8 == length, copy)

call('BITOP', 'OR', copy, copy, bits)
local estimate = math.floor(-length / hashes * math.log(1 - call('BITCOUNT', copy) / length) + 0.5)
local united = math.min(math.max(estimate, held, others), held + others)
if held > limit or others > limit or united > limit * tonumber(ARGV[4]) then
    return 0
end
call('BITOP', 'OR', bits, bits, copy)
call('HSET', home, 'held', math.min(united, limit))
return 1
