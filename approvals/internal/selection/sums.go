package selection

// SumShift is how many bits of an amount go into low. Segments store their totals so.
const SumShift = 24

// Sums selects the count of actions, and their amounts in two parts, high and low. Summed whole, huge amounts would overflow.
const Sums = "COUNT(*) AS count, CAST(COALESCE(SUM(amount_minor >> 24), 0) AS BIGINT) AS high, CAST(COALESCE(SUM(amount_minor & 16777215), 0) AS BIGINT) AS low"
