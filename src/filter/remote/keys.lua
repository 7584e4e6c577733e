-- Tests or adds keys. ARGV: the filter's id, "add" or "test", and the keys. Answers with a digit for each:
-- 1 if it was new to "add", or is claimed by "test".
local contains, insert, save = open_filter(ARGV[1])
local is_adding, keys, answers = ARGV[2] == 'add', ARGV[3], {}
local ask = is_adding and insert or contains
for at = 1, #keys, 24 do
    answers[#answers + 1] = ask(keys, at) and '1' or '0'
end
if is_adding then
    save()
end
return table.concat(answers)
