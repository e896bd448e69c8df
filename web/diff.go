package web

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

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
	file   lineDiff
	fields []difference
}

func (c change) any() bool { return c.file.changed() || len(c.fields) > 0 }

// changeBetween compares, across an edit, only the targets that both revisions read. All else may follow from the edit.
func changeBetween(before, after *models.Revision) change {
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
