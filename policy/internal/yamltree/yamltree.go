// Package yamltree reads YAML into a plain tree that remembers lines and key order,
// with anchors, aliases and merge keys already resolved. A Field reads typed values from the tree.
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

// Decode returns the text of a file in UTF-8 or marked UTF-16.
func Decode(source []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), source)
	return text, err
}

// WithLF ends every line with LF alone.
func WithLF(text []byte) []byte {
	return bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}

// Parse reads one document, in UTF-8 or marked UTF-16, with any line endings.
func Parse(source []byte) (*Node, *Error) {
	text, err := Decode(source)
	if err != nil {
		return nil, &Error{1, "the file cannot be decoded; save it as UTF-8"}
	}
	lines := bytes.Split(WithLF(text), []byte("\n"))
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

// slips are what editors, chat windows and fingers do to a line, and the parser reports as something else.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`^ *\t`), "this line is indented with a tab; YAML needs spaces"},
	{regexp.MustCompile(`^ *- *\t`), "this line has a tab after its dash; YAML needs a space"},
	{regexp.MustCompile("^```"), "this line is a Markdown fence; remove it"},
	{regexp.MustCompile(`^[^#"']*\x{a0}`), "this line has a no-break space, and YAML needs a plain one"},
	{regexp.MustCompile(`^[ -]*\w+:[^\s/]`), "this line needs a space after its colon"},
	{regexp.MustCompile(`^[^#"']*[:,\[] *[“‘]`), `this line has curly quotes, and YAML needs straight ones, as in "text"`},
}

var needsQuotes = regexp.MustCompile(`\{\{|^[^{]*: [^{]*: `)

func syntaxError(err error, lines [][]byte) *Error {
	fault := &Error{1, err.Error()}
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		fault = &Error{min(max(located.GetToken().Position.Line, 1), len(lines)), located.GetMessage()}
	}
	// The parser may notice a slip one line early or late.
	first := max(fault.Line-2, 0)
	for _, slip := range slips {
		if i := slices.IndexFunc(lines[first:min(fault.Line+1, len(lines))], slip.pattern.Match); i >= 0 {
			return &Error{first + i + 1, slip.cause}
		}
	}
	if needsQuotes.Match(lines[fault.Line-1]) {
		fault.Cause += "; put quotes around text that holds {{ or a colon"
	}
	return fault
}

// A few aliases can stand for billions of nodes, and a schema is expanded in full.
const (
	maxSize  = 500_000
	maxDepth = 100
)

// anchors holds the nodes that aliases may refer to, by name.
type anchors map[string]*Node

func lineOf(source ast.Node) int { return source.GetToken().Position.Line }

func (a anchors) convert(source ast.Node) (*Node, *Error) {
	line := lineOf(source)
	switch source := source.(type) {
	case *ast.NullNode:
		return &Node{Line: line}, nil
	case *ast.StringNode:
		return text(line, source.Value), nil
	case *ast.LiteralNode:
		return text(line, source.Value.Value), nil
	case *ast.BoolNode, *ast.IntegerNode, *ast.FloatNode, *ast.InfinityNode, *ast.NanNode:
		return literal(line, source), nil
	case *ast.MappingNode:
		return a.mapping(line, source.Values)
	case *ast.MappingValueNode:
		return a.mapping(line, []*ast.MappingValueNode{source})
	case *ast.SequenceNode:
		return a.list(line, source.Values)
	case *ast.AnchorNode:
		node, fault := a.convert(source.Value)
		a[source.Name.GetToken().Value] = node
		return node, fault
	case *ast.AliasNode:
		name := source.Value.GetToken().Value
		if node := a[name]; node != nil {
			return node, nil
		}
		return nil, &Error{line, fmt.Sprintf("*%s refers to no anchor; put quotes around text that starts with *", name)}
	case *ast.TagNode:
		return nil, &Error{line, "YAML reads a leading ! as a tag; put quotes around the expression"}
	default:
		return nil, &Error{line, fmt.Sprintf("YAML's %s is not supported here", source.Type().YAMLName())}
	}
}

func text(line int, value string) *Node {
	return &Node{Kind: Scalar, Line: line, Text: value, scalarJSON: canon.Marshal(value)}
}

// literal keeps a number's digits as written. One that JSON would not accept, such as 010, stays text.
func literal(line int, source ast.Node) *Node {
	node := text(line, source.GetToken().Value)
	if flag, ok := source.(*ast.BoolNode); ok {
		node.scalarJSON = canon.Marshal(flag.Value)
	} else if number, err := canon.Parse([]byte(node.Text)); err == nil {
		node.scalarJSON = number
	}
	return node
}

func (a anchors) list(line int, sources []ast.Node) (*Node, *Error) {
	node := &Node{Kind: List, Line: line}
	for _, source := range sources {
		item, fault := a.convert(source)
		if fault != nil {
			return nil, fault
		}
		node.Items = append(node.Items, item)
	}
	return measured(node, node.Items)
}

func (a anchors) mapping(line int, pairs []*ast.MappingValueNode) (*Node, *Error) {
	node := &Node{Kind: Mapping, Line: line}
	var merged []*Node
	for _, pair := range pairs {
		value, fault := a.convert(pair.Value)
		if fault != nil {
			return nil, fault
		}
		if pair.Key.IsMergeKey() {
			if value.Kind == List {
				merged = append(merged, value.Items...)
			} else {
				merged = append(merged, value)
			}
			continue
		}
		key, fault := a.convert(pair.Key)
		switch {
		case fault != nil:
			return nil, fault
		case key.Kind != Scalar:
			return nil, &Error{key.Line, "a key must be plain text; put quotes around text that starts with {{"}
		case node.index(key.Text) >= 0:
			return nil, &Error{key.Line, fmt.Sprintf("the key %q appears twice", key.Text)}
		}
		node.Entries = append(node.Entries, Entry{Key: key.Text, Line: key.Line, Value: value})
	}
	for _, source := range merged {
		if source.Kind != Mapping {
			return nil, &Error{line, "<< can only merge a mapping"}
		}
		for _, entry := range source.Entries {
			if node.index(entry.Key) < 0 {
				node.Entries = append(node.Entries, entry)
			}
		}
	}
	values := make([]*Node, len(node.Entries))
	for i, entry := range node.Entries {
		values[i] = entry.Value
	}
	return measured(node, values)
}

func measured(node *Node, children []*Node) (*Node, *Error) {
	for _, child := range children {
		node.size, node.depth = node.size+child.size+1, max(node.depth, child.depth+1)
	}
	switch {
	case node.size > maxSize:
		return nil, &Error{node.Line, "this is too large once its aliases are expanded"}
	case node.depth > maxDepth:
		return nil, &Error{node.Line, "this is nested too deeply"}
	}
	return node, nil
}
