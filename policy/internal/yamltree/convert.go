package yamltree

import (
	"fmt"

	"github.com/goccy/go-yaml/ast"

	"github.com/twokey/twokey/internal/canon"
)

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
