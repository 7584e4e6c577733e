-- Answers 1 if the filter claims the key in ARGV[2]. It changes nothing.
local contains = open_filter(request.job)
return contains(ARGV[2], 1) and 1 or 0
