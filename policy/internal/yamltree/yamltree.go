// Package yamltree reads YAML into a plain tree that remembers lines and key order,
// with anchors, aliases and merge keys already resolved.
package yamltree

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/twokey/twokey/internal/canon"
)

// Kind is the shape of a node.
type Kind int

// The shapes of a node.
const (
	Null Kind = iota
	Scalar
	Mapping
	List
)

// Node is one YAML value.
type Node struct {
	Kind Kind
	Line int
	// Text is a scalar as it was written, without its quotes.
	Text    string
	Entries []Entry
	Items   []*Node

	scalarJSON jsontext.Value
}

// Entry is one key of a mapping.
type Entry struct {
	Key   string
	Line  int
	Value *Node
}

// Error is a fault in the YAML itself.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

var tabIndent = regexp.MustCompile(`^ *\t`)

// Parse reads one document, in UTF-8 or marked UTF-16, with any line endings.
func Parse(source []byte) (*Node, *Error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), source)
	if err != nil {
		return nil, &Error{1, "the file cannot be decoded; save it as UTF-8"}
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	lines := bytes.Split(text, []byte("\n"))
	for i, line := range lines {
		if !utf8.Valid(line) || bytes.ContainsRune(line, 0) {
			return nil, &Error{i + 1, "this line is not valid UTF-8; save the file as UTF-8"}
		}
	}

	file, err := parser.ParseBytes(text, 0)
	if err != nil {
		return nil, syntaxError(err, lines)
	}
	root := &Node{Line: 1}
	for _, document := range file.Docs {
		if document.Body == nil || document.Body.Type() == ast.DirectiveType {
			continue
		}
		if root.Kind != Null {
			return nil, &Error{lineOf(document.Body), "a second YAML document starts here; use one"}
		}
		var fault *Error
		if root, fault = (anchors{}).convert(document.Body); fault != nil {
			return nil, fault
		}
	}
	return root, nil
}

func syntaxError(err error, lines [][]byte) *Error {
	fault := &Error{1, err.Error()}
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		fault = &Error{min(max(located.GetToken().Position.Line, 1), len(lines)), located.GetMessage()}
	}
	if i := slices.IndexFunc(lines, tabIndent.Match); i >= 0 && i <= fault.Line {
		return &Error{i + 1, "this line is indented with a tab; YAML needs spaces"}
	}
	if line := lines[fault.Line-1]; bytes.Contains(line, []byte("{{")) || bytes.Contains(line, []byte(" ? ")) {
		fault.Cause += "; put quotes around text that holds an expression"
	}
	return fault
}

// Get returns the value of a mapping's key, or nil. It is safe on a nil node.
func (n *Node) Get(key string) *Node {
	if n == nil {
		return nil
	}
	for _, entry := range n.Entries {
		if entry.Key == key {
			return entry.Value
		}
	}
	return nil
}

// JSON returns the node as canonical JSON.
func (n *Node) JSON() jsontext.Value {
	switch n.Kind {
	case Scalar:
		return n.scalarJSON
	case Mapping:
		object := make(map[string]jsontext.Value, len(n.Entries))
		for _, entry := range n.Entries {
			object[entry.Key] = entry.Value.JSON()
		}
		return canon.Marshal(object)
	case List:
		array := make([]jsontext.Value, len(n.Items))
		for i, item := range n.Items {
			array[i] = item.JSON()
		}
		return canon.Marshal(array)
	default:
		return jsontext.Value("null")
	}
}
