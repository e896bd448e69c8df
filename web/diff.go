package web

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// difference is one field that changed between two revisions. A nil side means that it was absent.
type difference struct {
	field         string
	before, after *node
}

// change is how two revisions differ, other than by an edit.
type change struct {
	file, policy lineDiff
	fields       []difference
}

func (c change) any() bool { return c.file.changed() || c.policy.changed() || len(c.fields) > 0 }

// changeBetween compares, across an edit, only the targets that both revisions read. All else may follow from the edit.
func changeBetween(before, after *models.Revision) change {
	if was, is := requests.ReplacedIn(before.Facts), requests.ReplacedIn(after.Facts); was != nil && is != nil {
		return change{policy: diffPolicies(was.Source, is.Source)}
	}
	if bytes.Equal(before.Arguments, after.Arguments) {
		return change{file: fileDrift(before.Facts, after.Facts), fields: differences(fieldsOf(before), fieldsOf(after))}
	}
	shared := func(facts, others calls.Facts) fields {
		f := fields{values: map[string]*node{}}
		f.addTargets(slices.DeleteFunc(slices.Clone(documents(facts)), func(target calls.Target) bool {
			return !slices.ContainsFunc(others.Targets, func(other calls.Target) bool { return other.Key == target.Key })
		}))
		return f
	}
	return change{fields: differences(shared(before.Facts, after.Facts), shared(after.Facts, before.Facts))}
}

func argumentDifferences(before, after []byte) []difference {
	flat := func(arguments []byte) fields {
		f := fields{values: map[string]*node{}}
		parseDocument(arguments).flatten("", f.add)
		return f
	}
	return differences(flat(before), flat(after))
}

// fields is a revision flattened to named values, in a fixed order.
type fields struct {
	names  []string
	values map[string]*node
}

func (f *fields) add(name string, value node) {
	if f.values[name] == nil {
		f.names = append(f.names, name)
	}
	f.values[name] = &value
}

func (f *fields) addText(name, text string) { f.add(name, node{kind: jsontext.KindString, text: text}) }

func fieldsOf(revision *models.Revision) fields {
	f, facts := fields{values: map[string]*node{}}, revision.Facts
	if facts.Amount != nil {
		f.addText("Amount", formatAmount(facts.Amount))
	}
	f.addText("Summary", facts.Summary)
	f.addCall(revision)
	f.addTargets(documents(facts))
	return f
}

func (f *fields) addTargets(targets []calls.Target) {
	seen := map[string]int{}
	for _, target := range targets {
		name := target.Name
		if seen[target.Name]++; seen[target.Name] > 1 {
			name = fmt.Sprintf("%s %d", name, seen[target.Name])
		}
		parseDocument(target.Document).flatten(name, f.add)
	}
}

func (f *fields) addCall(revision *models.Revision) {
	call := revision.Facts.Call
	switch file := fileChangeOf(revision.Facts); {
	case file != nil:
		f.addText("File", file.state())
		if file.opaque() {
			f.addText("Checksum", call.IfMatch)
		}
	case call.Command != nil:
		for _, limit := range sandboxLimits(call.Command.Limits) {
			f.addText("Limit: "+limit.Label, limit.Value)
		}
	case call.Stripe != nil:
		f.addRequest(refundRequest(*call.Stripe), revision.Arguments)
	case call.Fetch != nil:
		f.addText("Request", "GET "+call.Fetch.URL)
	case call.MCP != nil:
		f.addText("Tool’s schema", call.MCP.Schema)
		f.addText("Upstream’s settings", call.MCP.Config)
	case call.ByAgent:
		f.addText("Run by", "the agent itself")
	case call.File == nil:
		f.addRequest(call.HTTP, revision.Arguments)
	}
}

func (f *fields) addRequest(request calls.Request, arguments []byte) {
	f.addText("Request", request.Method+" "+request.URL.String())
	for _, name := range slices.Sorted(maps.Keys(request.Headers)) {
		f.addText("Header "+name, request.Headers[name].String())
	}
	if len(request.Body) > 0 && !bytes.Equal(request.Body, arguments) {
		parseDocument(request.Body).flatten("body", f.add)
	}
	for _, field := range slices.Sorted(maps.Keys(request.AddToBody)) {
		f.addText("Added as "+field, request.AddToBody[field])
	}
	for _, setting := range request.Service.Settings() {
		f.addText(setting.Name, setting.Value)
	}
	for pair := range strings.FieldsFuncSeq(request.Form, func(r rune) bool { return r == '&' }) {
		name, value, _ := strings.Cut(pair, "=")
		f.addText("Form "+name, value)
	}
}

// differences lists the values that changed first, then the fields that came, then those that went.
func differences(old, fresh fields) []difference {
	var changed, came []difference
	for _, name := range fresh.names {
		switch was, is := old.values[name], fresh.values[name]; {
		case was == nil:
			came = append(came, difference{field: name, after: is})
		case was.kind != is.kind || was.text != is.text:
			changed = append(changed, difference{field: name, before: was, after: is})
		}
	}
	changed = append(changed, came...)
	for _, name := range old.names {
		// An empty list that has gained items is told by those items.
		if was := old.values[name]; fresh.values[name] == nil && was.kind != jsontext.KindBeginArray {
			changed = append(changed, difference{field: name, before: was})
		}
	}
	return changed
}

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
