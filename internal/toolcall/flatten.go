package toolcall

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
)

// combinators are the keywords that, at the top of one tool's schema, make a vendor refuse a whole request.
var combinators = []string{"allOf", "anyOf", "oneOf"}

// members is a JSON object, one level deep.
type members map[string]jsontext.Value

// membersOf returns none for a value that is no object.
func membersOf(value jsontext.Value) members {
	found := members{}
	if value.Kind() == jsontext.KindBeginObject {
		_ = json.Unmarshal(value, &found) // Schemas are checked before they get here.
	}
	return found
}

// flatten returns a schema with no combinator at its top, which takes all that the given one does.
// It has every branch's properties, and tells the model the rest in its description.
func flatten(schema jsontext.Value) jsontext.Value {
	top, moved := membersOf(schema), members{}
	for _, keyword := range combinators {
		if top[keyword] != nil {
			moved[keyword] = top[keyword]
		}
	}
	if len(moved) == 0 {
		return schema
	}
	whole := shapeOf(top, shapes{root: top, byRef: map[string]shape{}})
	properties := members{}
	for name, choices := range whole.properties {
		properties[name] = choices[0]
		if len(choices) > 1 {
			properties[name] = canon.Marshal(map[string][]jsontext.Value{"anyOf": choices})
		}
	}
	top["properties"] = canon.Marshal(properties)
	if len(whole.required) > 0 {
		top["required"] = canon.Marshal(whole.required)
	}
	description, _ := jsontext.AppendUnquote(nil, top["description"])
	top["description"] = canon.Marshal(strings.TrimSpace(
		string(description) + " The arguments must also fit this JSON Schema: " + string(canon.Marshal(moved))))
	for keyword := range moved {
		delete(top, keyword)
	}
	return keepReferences(top, moved)
}

// keepReferences puts the branches under $defs if a $ref points into one.
func keepReferences(top, moved members) jsontext.Value {
	const home = "branches"
	repoint := func(text []byte) []byte {
		for keyword := range moved {
			text = bytes.ReplaceAll(text, []byte(`"$ref":"#/`+keyword+"/"), []byte(`"$ref":"#/$defs/`+home+"/"+keyword+"/"))
		}
		return text
	}
	if flat := canon.Marshal(top); bytes.Equal(flat, repoint(flat)) {
		return flat
	}
	definitions := membersOf(top["$defs"])
	definitions[home] = canon.Marshal(moved)
	top["$defs"] = canon.Marshal(definitions)
	return repoint(canon.Marshal(top))
}

// shape is what a schema says of an object: the schemas that each property has in some branch, and which it always has.
type shape struct {
	properties map[string][]jsontext.Value
	required   []string
}

// shapes follows each reference once, so that a loop ends.
type shapes struct {
	root  members
	byRef map[string]shape
}

func (s shapes) at(ref string) shape {
	pointer, local := strings.CutPrefix(ref, "#/")
	if known, seen := s.byRef[ref]; seen || !local {
		return known
	}
	s.byRef[ref] = shape{}
	schema := s.root
	for step := range jsontext.Pointer("/" + pointer).Tokens() {
		schema = membersOf(schema[step])
	}
	s.byRef[ref] = shapeOf(schema, s)
	return s.byRef[ref]
}

func shapeOf(schema members, known shapes) shape {
	whole := shape{properties: map[string][]jsontext.Value{}}
	_ = json.Unmarshal(schema["required"], &whole.required) // It is often absent.
	add := func(part shape) {
		for name, choices := range part.properties {
			whole.properties[name] = append(whole.properties[name], choices...)
		}
		whole.required = append(whole.required, part.required...)
	}
	ref, _ := jsontext.AppendUnquote(nil, schema["$ref"])
	add(known.at(string(ref)))
	for _, keyword := range combinators {
		var branches []jsontext.Value
		_ = json.Unmarshal(schema[keyword], &branches) // It is often absent.
		var inAll []string
		for i, branch := range branches {
			part := shapeOf(membersOf(branch), known)
			if i == 0 || keyword == "allOf" {
				inAll = append(inAll, part.required...)
			} else {
				inAll = slices.DeleteFunc(inAll, func(name string) bool { return !slices.Contains(part.required, name) })
			}
			add(shape{properties: part.properties})
		}
		add(shape{required: inAll})
	}
	for name, own := range membersOf(schema["properties"]) {
		whole.properties[name] = []jsontext.Value{own} // It holds in every branch.
	}
	for name, choices := range whole.properties {
		slices.SortFunc(choices, func(a, b jsontext.Value) int { return bytes.Compare(a, b) })
		whole.properties[name] = slices.CompactFunc(choices, func(a, b jsontext.Value) bool { return bytes.Equal(a, b) })
	}
	slices.Sort(whole.required)
	whole.required = slices.Compact(whole.required)
	return whole
}
