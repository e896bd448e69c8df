package web

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// maxColumns is the widest that a list of objects is still shown as a table.
	maxColumns = 7
	// A value is long if it takes more than maxLines, at about lineLength characters each.
	maxLines, lineLength = 20, 60
)

// node is a JSON value taken apart for showing. Numbers stay the text that they were.
type node struct {
	kind jsontext.Kind
	// name is the member's name, inside an object.
	name string
	// text is a string's content, and the JSON of any other scalar or empty container.
	text     string
	children []node
	// lines estimates how much room it takes.
	lines int
}

// parseDocument shows what is not JSON as one string.
func parseDocument(document []byte) node {
	if !jsontext.Value(document).IsValid() {
		return leafNode(jsontext.KindString, string(document))
	}
	return readNode(jsontext.NewDecoder(bytes.NewBuffer(document)))
}

func leafNode(kind jsontext.Kind, text string) node {
	return node{kind: kind, text: text, lines: 1 + strings.Count(text, "\n") + len(text)/lineLength}
}

// readNode ignores errors, since the document is known to be valid.
func readNode(decoder *jsontext.Decoder) node {
	token, _ := decoder.ReadToken()
	n := leafNode(token.Kind(), token.String())
	if n.kind != jsontext.KindBeginObject && n.kind != jsontext.KindBeginArray {
		return n
	}
	for decoder.PeekKind() != jsontext.KindEndObject && decoder.PeekKind() != jsontext.KindEndArray {
		var name string
		if n.isObject() {
			token, _ := decoder.ReadToken()
			name = token.String()
		}
		child := readNode(decoder)
		child.name = name
		n.children = append(n.children, child)
		n.lines += child.lines
	}
	end, _ := decoder.ReadToken()
	n.text += end.String()
	return n
}

func (n node) isObject() bool { return n.kind == jsontext.KindBeginObject }

func (n node) isLeaf() bool { return len(n.children) == 0 }

func (n node) isLong() bool { return n.lines > maxLines }

// fields returns an object's members in an order in which a long one cannot push the others out of view:
// plain values, then lists and objects, then the long ones by length.
func (n node) fields() []node {
	rank := func(child node) int {
		switch {
		case child.isLong():
			return child.lines
		case child.isLeaf():
			return 0
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(n.children), func(a, b node) int { return rank(a) - rank(b) })
}

func (n node) member(name string) (node, bool) {
	if i := slices.IndexFunc(n.children, func(child node) bool { return child.name == name }); i >= 0 {
		return n.children[i], true
	}
	return node{}, false
}

// columns returns the headings of a list of objects, or nil if it does not make a table.
func (n node) columns() []string {
	var columns []string
	for _, row := range n.children {
		if !row.isObject() || row.isLeaf() {
			return nil
		}
		for _, cell := range row.children {
			if !slices.Contains(columns, cell.name) {
				columns = append(columns, cell.name)
			}
			if len(columns) > maxColumns {
				return nil
			}
		}
	}
	return columns
}

// flatten calls visit with each leaf and its path, as in items[0].price.
func (n node) flatten(path string, visit func(path string, leaf node)) {
	if n.isLeaf() {
		visit(path, n)
	}
	for i, child := range n.children {
		switch {
		case !n.isObject():
			child.flatten(fmt.Sprintf("%s[%d]", path, i), visit)
		case path == "":
			child.flatten(child.name, visit)
		default:
			child.flatten(path+"."+child.name, visit)
		}
	}
}

// indented returns JSON laid out for reading, and anything else as it is.
func indented(document []byte) string {
	value := jsontext.Value(bytes.Clone(document))
	if value.Indent(jsontext.WithIndent("  ")) != nil {
		return string(document)
	}
	return string(value)
}
