package web

import (
	"iter"
	"slices"
	"strconv"
	"strings"
)

// plainRowLines is how many lines share a row of plain text. A browser lays out only the rows in sight.
const plainRowLines = 500

// line is a line of a file, with what would not show by itself set apart.
type line struct {
	text, trailingSpace string
	// ending is empty for a line that ends in LF alone.
	ending string
}

func splitLine(whole string) (l line) {
	text, terminated := strings.CutSuffix(whole, "\n")
	switch {
	case !terminated:
		l.ending = "no newline at the end"
	case strings.HasSuffix(text, "\r"):
		text, l.ending = text[:len(text)-1], "CRLF"
	}
	l.text = strings.TrimRight(text, " \t")
	l.trailingSpace = text[len(l.text):]
	return l
}

// diffRow is one line, or many of a plain stretch. The numbers are its first line's, and empty where a text lacks it.
type diffRow struct {
	before, after string
	lines         []string
}

// digits is the width of every line number, so that no line seems indented by its number.
func (d lineDiff) digits() int {
	return len(strconv.Itoa(d.count(kept) + max(d.count(added), d.count(removed))))
}

func (s stretch) rows() iter.Seq[diffRow] {
	size := 1
	if s.plain {
		size = plainRowLines
	}
	return func(yield func(diffRow) bool) {
		offset := 1
		for lines := range slices.Chunk(s.lines, size) {
			row := diffRow{lines: lines}
			if s.kind != added {
				row.before = strconv.Itoa(s.before + offset)
			}
			if s.kind != removed {
				row.after = strconv.Itoa(s.after + offset)
			}
			if offset += size; !yield(row) {
				return
			}
		}
	}
}

// plainText writes each line after its sign, with its marks in words.
func (r diffRow) plainText(sign string) string {
	var text strings.Builder
	for _, whole := range r.lines {
		l := splitLine(whole)
		text.WriteString(sign + " " + replaceHidden(l.text, "‹U+%04X›") + l.trailingSpace)
		if l.ending != "" {
			text.WriteString("‹" + l.ending + "›")
		}
		text.WriteByte('\n')
	}
	return text.String()
}
