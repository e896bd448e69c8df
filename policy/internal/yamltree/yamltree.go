// Package yamltree reads YAML into a plain tree that remembers lines and key order,
// with anchors, aliases and merge keys already resolved. A Field reads typed values from the tree.
package yamltree

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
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
	// size and depth measure what lies below the node, with aliases expanded.
	size, depth int
}

// Entry is one key of a mapping.
type Entry struct {
	Key   string
	Line  int
	Value *Node
}

// Error is one fault in a file.
type Error struct {
	Line  int
	Cause string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// tabbedComment matches a comment behind a leading tab, which YAML allows and the parser does not.
var tabbedComment = regexp.MustCompile(`^\t[ \t]*#`)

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
		if len(bytes.Trim(line, " \t")) == 0 {
			lines[i] = nil // The parser takes a stray tab here for indentation.
		}
		if tabbedComment.Match(line) {
			lines[i] = bytes.TrimLeft(line, " \t")
		}
	}

	tokens := lexer.Tokenize(string(bytes.Join(lines, []byte("\n"))))
	if second := secondDocument(tokens); second != nil {
		return nil, &Error{second.Position.Line, "a second YAML document starts here; use one"}
	}
	file, err := parser.Parse(tokens, 0)
	if err != nil {
		return nil, syntaxError(err, lines)
	}
	for _, document := range file.Docs {
		if document.Body != nil && document.Body.Type() != ast.DirectiveType {
			return anchors{}.convert(document.Body)
		}
	}
	return &Node{Line: 1}, nil
}

// secondDocument returns the first token of a second document, or nil.
// It reads tokens because the parser silently drops whatever follows an empty document.
func secondDocument(tokens token.Tokens) *token.Token {
	begun, ended, directiveLine := false, false, 0
	for _, next := range tokens {
		switch {
		case next.Type == token.DirectiveType:
			directiveLine = next.Position.Line
		case next.Type == token.CommentType, next.Position.Line == directiveLine:
		case next.Type == token.DocumentHeaderType, next.Type == token.DocumentEndType:
			ended = begun
		case ended:
			return next
		default:
			begun = true
		}
	}
	return nil
}

// index returns the place of a key among a mapping's entries, or -1. It is safe on a nil node.
func (n *Node) index(key string) int {
	if n == nil {
		return -1
	}
	return slices.IndexFunc(n.Entries, func(entry Entry) bool { return entry.Key == key })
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
