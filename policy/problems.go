package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Problem is one fault in a policy file.
type Problem struct {
	Line  int
	Cause string
}

// Problems is every fault found in a file, in line order.
type Problems []Problem

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = fmt.Sprintf("line %d: %s", problem.Line, problem.Cause)
	}
	return strings.Join(lines, "\n")
}

// sorted puts the problems in line order, once each: an anchor repeats its faults wherever it is used.
func (p Problems) sorted() Problems {
	slices.SortFunc(p, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Cause, b.Cause))
	})
	return slices.Compact(p)
}

// suggest offers the choice that a wrong word most resembles, or else lists them all.
func suggest(wrong string, choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	nearest := slices.MinFunc(choices, func(a, b string) int {
		return cmp.Compare(editDistance(wrong, a), editDistance(wrong, b))
	})
	switch {
	case editDistance(wrong, nearest) <= 2:
		return fmt.Sprintf("; did you mean %q?", nearest)
	case len(choices) <= 16:
		return "; expected one of " + strings.Join(choices, ", ")
	}
	return ""
}

func editDistance(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
