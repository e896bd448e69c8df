package web

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// maxColumns is the widest that a list of objects is still shown as a table.
const maxColumns = 7

// node is a JSON value taken apart for showing. Numbers stay the text that they were.
type node struct {
	kind jsontext.Kind
	// name is the member's name, inside an object.
	name string
	// text is a string's content, and the JSON of any other scalar or empty container.
	text     string
	children []node
}

// parseDocument shows what is not JSON as one string.
func parseDocument(document []byte) node {
	if !jsontext.Value(document).IsValid() {
		return node{kind: jsontext.KindString, text: string(document)}
	}
	return readNode(jsontext.NewDecoder(bytes.NewBuffer(document)))
}

// readNode ignores errors, since the document is known to be valid.
func readNode(decoder *jsontext.Decoder) node {
	token, _ := decoder.ReadToken()
	n := node{kind: token.Kind(), text: token.String()}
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
	}
	end, _ := decoder.ReadToken()
	n.text += end.String()
	return n
}

func (n node) isObject() bool { return n.kind == jsontext.KindBeginObject }

func (n node) isLeaf() bool { return len(n.children) == 0 }

// fields returns an object's members, the plain ones before the lists and objects that take more room.
func (n node) fields() []node {
	plain := slices.DeleteFunc(slices.Clone(n.children), func(child node) bool { return !child.isLeaf() })
	return append(plain, slices.DeleteFunc(slices.Clone(n.children), node.isLeaf)...)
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
