package policy

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/twokey/twokey/internal/canon"
)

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
		property := resolved(resolved(t.schema).Properties[name])
		argument := Argument{Name: name, Description: property.Description, Type: soleType(property), IsAmount: t.takesAmountFrom(name)}
		argument.Items = soleType(resolved(property.Items2020))
		if property.Format != nil {
			argument.Format = property.Format.Name
		}
		if property.Enum != nil {
			argument.Choices = enumValues(property.Enum)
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

func enumValues(enum *jsonschema.Enum) (values []jsontext.Value) {
	for _, value := range enum.Values {
		values = append(values, schemaValue(value))
	}
	return values
}

// schemaValue writes a value that the schema's library has read, which holds the standard library's numbers.
func schemaValue(value any) jsontext.Value {
	text, _ := json.Marshal(value) // It was read from JSON.
	canonical, _ := canon.Parse(text)
	return canonical
}
