package policy

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// Handling is how a tool's actions are shown to people, and what they may change. It decides nothing.
type Handling struct {
	// Editable names the arguments that a reviewer may change, and Sensitive those that only the card shows.
	Editable, Sensitive []string
	// RejectReasons are offered to a reviewer who rejects.
	RejectReasons []string
}

type label struct {
	text  string
	value *template
}

// Handling returns a tool's. For a tool that does not exist, it treats every
// tool's sensitive arguments as such, so that a misspelt name exposes nothing.
func (p *Policy) Handling(toolName string) Handling {
	if t := p.tool(toolName); t != nil {
		return t.handling
	}
	var unknown Handling
	for _, t := range p.tools {
		unknown.Sensitive = append(unknown.Sensitive, t.handling.Sensitive...)
	}
	return unknown
}

func (t *tool) loadHandling(f yamltree.Field) {
	t.handling = Handling{Editable: argumentNames(f, "editable"), Sensitive: argumentNames(f, "sensitive")}
	for _, item := range f.Get("reject_reasons").Items() {
		t.handling.RejectReasons = append(t.handling.RejectReasons, item.Text())
	}
	if t.editorAlone = f.Get("editor_may_approve_alone").Bool(false); t.editorAlone && len(t.handling.Editable) == 0 {
		f.Get("editor_may_approve_alone").Fail("applies only to a tool with editable arguments")
	}
	for _, item := range f.Get("facts").Items() {
		item.Only("label", "value")
		t.labels = append(t.labels, label{
			text:  item.Get("label").Required().Text(),
			value: loadTemplate(item.Get("value").Required(), templateOptions{}),
		})
	}
}

// argumentNames refuses a name that the schema's properties lack, since a misspelt `sensitive` would mask nothing.
func argumentNames(tool yamltree.Field, key string) []string {
	var declared, names []string
	if properties := tool.Get("schema").Get("properties"); properties.Present() {
		for _, entry := range properties.Node.Entries {
			declared = append(declared, entry.Key)
		}
	}
	for _, item := range tool.Get(key).Items() {
		if declared != nil && !slices.Contains(declared, item.Text()) {
			item.Fail("the schema has no property %q%s", item.Text(), yamltree.Suggest(item.Text(), declared))
		}
		names = append(names, item.Text())
	}
	return names
}

func (s *scope) labelled() ([]calls.Fact, error) {
	var facts []calls.Fact
	for _, l := range s.tool.labels {
		value, err := s.prose(l.value, "")
		if err != nil {
			return nil, err
		}
		facts = append(facts, calls.Fact{Label: l.text, Value: value})
	}
	return facts, nil
}

// Argument is what the schema says of an editable argument, so that a form can offer the right field.
type Argument struct {
	Name, Description string
	// Type is its one JSON Schema type, null aside, or empty. Items is that of an array's items.
	Type, Items string
	Format      string
	// Choices holds the values of its enum.
	Choices []jsontext.Value
	// IsAmount is true if it is the action's amount as it stands, in major units.
	IsAmount bool
}

// EditableArguments describes the arguments of a tool that a reviewer may change.
func (p *Policy) EditableArguments(toolName string) (arguments []Argument) {
	t := p.tool(toolName)
	if t == nil {
		return nil
	}
	for _, name := range t.handling.Editable {
		property := resolved(resolved(t.schema.outline).Properties[name])
		argument := Argument{Name: name, Description: property.Description, Type: soleType(property), IsAmount: t.takesAmountFrom(name)}
		argument.Items = soleType(resolved(property.Items2020))
		if property.Format != nil {
			argument.Format = property.Format.Name
		}
		if property.Enum != nil {
			for _, value := range property.Enum.Values {
				argument.Choices = append(argument.Choices, schemaValue(value))
			}
		}
		arguments = append(arguments, argument)
	}
	return arguments
}

func (t *tool) takesAmountFrom(name string) bool {
	if t.stripe != nil {
		return name == "amount"
	}
	return t.amount != nil && strings.TrimSpace(t.amount.Source) == "args."+name
}

// resolved follows a schema's references, though not round a loop. It returns an empty schema for nil.
func resolved(schema *jsonschema.Schema) *jsonschema.Schema {
	if schema == nil {
		return &jsonschema.Schema{}
	}
	var seen []*jsonschema.Schema
	for schema.Ref != nil && schema.Types == nil && !slices.Contains(seen, schema) {
		seen, schema = append(seen, schema), schema.Ref
	}
	return schema
}

func soleType(schema *jsonschema.Schema) string {
	if schema.Types == nil {
		return ""
	}
	types := slices.DeleteFunc(schema.Types.ToStrings(), func(name string) bool { return name == "null" })
	if len(types) != 1 {
		return ""
	}
	return types[0]
}

// schemaValue writes a value that the schema's library has read, which holds the standard library's numbers.
func schemaValue(value any) jsontext.Value {
	text, _ := json.Marshal(value) // It was read from JSON.
	canonical, _ := canon.Parse(text)
	return canonical
}
