package web

import (
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const (
	// contextLines is how many unchanged lines stay in sight on each side of a change.
	contextLines = 3
	// maxDetail bounds the rows and marks of one diff. What does not fit is still shown whole, as plain text.
	maxDetail = 3000
)

// lineKind is what a change does to a line. Its value is the line's CSS class.
type lineKind string

const (
	kept    lineKind = "kept"
	added   lineKind = "added"
	removed lineKind = "removed"
)

func (k lineKind) sign() string { return map[lineKind]string{kept: " ", added: "+", removed: "-"}[k] }

// stretch is neighbouring lines of one kind, each with its line ending.
type stretch struct {
	kind  lineKind
	lines []string
	// before and after count the lines of each text that precede it.
	before, after int
	// folded is for unchanged lines far from any change, and plain for lines too many to get a row each.
	folded, plain bool
}

// lineDiff holds every line of two texts.
type lineDiff []stretch

// diffLines takes time in step with the texts' length. The library limits its
// search, so of texts that differ in many places it may replace more than it must.
func diffLines(before, after string) lineDiff {
	was, is := slices.Collect(strings.Lines(before)), slices.Collect(strings.Lines(after))
	var diff lineDiff
	var next stretch
	take := func(kind lineKind, lines []string, folded bool) {
		if len(lines) == 0 {
			return
		}
		next.kind, next.lines, next.folded = kind, lines, folded
		diff = append(diff, next)
		if kind != added {
			next.before += len(lines)
		}
		if kind != removed {
			next.after += len(lines)
		}
	}
	keep := func(lines []string, tail int) {
		head := contextLines
		if len(diff) == 0 {
			head = 0
		}
		if len(lines) <= head+tail+contextLines {
			take(kept, lines, false)
			return
		}
		take(kept, lines[:head], false)
		take(kept, lines[head:len(lines)-tail], true)
		take(kept, lines[len(lines)-tail:], false)
	}
	for _, change := range lcs.DiffLines(was, is) {
		keep(was[next.before:change.Start], contextLines)
		take(removed, was[change.Start:change.End], false)
		take(added, is[change.ReplStart:change.ReplEnd], false)
	}
	keep(was[next.before:], 0)
	diff.ration()
	return diff
}

// ration spends maxDetail on what is in sight before what is folded away.
func (d lineDiff) ration() {
	left := maxDetail
	for _, folded := range []bool{false, true} {
		for i, s := range d {
			if s.folded != folded {
				continue
			}
			if cost := s.cost(); cost <= left {
				left -= cost
			} else {
				d[i].plain = true
			}
		}
	}
}

func (s stretch) cost() int {
	cost := len(s.lines)
	for _, line := range s.lines {
		for _, r := range splitLine(line).text {
			if Hidden(r) {
				cost++
			}
		}
	}
	return cost
}

func (d lineDiff) count(kind lineKind) (lines int) {
	for _, s := range d {
		if s.kind == kind {
			lines += len(s.lines)
		}
	}
	return lines
}

func (d lineDiff) changed() bool { return d.count(added)+d.count(removed) > 0 }
