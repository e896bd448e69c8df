package toolcall_test

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/toolcall"
)

func TestAVendorGetsNoCombinatorAtTheTopOfASchema(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		schema, properties string
		takes, refuses     []string
	}{
		"oneOf": {
			`{"oneOf": [{"properties": {"by": {"const": "id"}, "id": {"type": "integer"}}, "required": ["by", "id"]},
				{"properties": {"by": {"const": "mail"}, "mail": {"type": "string"}}, "required": ["by", "mail"]}]}`,
			"by id mail", []string{`{"by": "id", "id": 1}`, `{"by": "mail", "mail": "a"}`},
			[]string{`{"id": 1}`, `{"by": "phone"}`, `{"by": "id", "id": "1"}`},
		},
		"anyOf of what is required": {
			`{"properties": {"a": {"type": "string"}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}`,
			"a b", []string{`{"a": "x"}`, `{"b": 1}`}, []string{`{"a": 1}`},
		},
		"allOf, through references that loop": {
			`{"allOf": [{"$ref": "#/$defs/a"}, {"properties": {"b": {}}, "required": ["b"]}],
				"$defs": {"a": {"properties": {"a": {}}, "required": ["a"], "anyOf": [true, {"$ref": "#/$defs/a"}]}}}`,
			"a b", []string{`{"a": 1, "b": 2}`}, []string{`{"a": 1}`, `{"b": 2}`},
		},
		"a reference into a branch": {
			`{"anyOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"$ref": "#/anyOf/0/properties/a"}}}]}`,
			"a b", []string{`{"b": "x"}`}, []string{`{"b": 1}`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			definitions, err := toolcall.Definitions(api.FormatAnthropic, []api.Tool{{Name: "find", Schema: jsontext.Value(c.schema)}})
			testenv.Must(t, err)
			var definition struct {
				Schema map[string]any `json:"input_schema"`
			}
			testenv.Must(t, json.Unmarshal(definitions[0], &definition))
			flat := definition.Schema
			testenv.Equal(t, []any{flat["type"], flat["oneOf"], flat["anyOf"], flat["allOf"]}, []any{"object", nil, nil, nil})
			properties, _ := flat["properties"].(map[string]any)
			testenv.Equal(t, strings.Join(slices.Sorted(maps.Keys(properties)), " "), c.properties)
			testenv.Contains(t, string(definitions[0]), "The arguments must also fit")

			compiler := jsonschema.NewCompiler()
			testenv.Must(t, compiler.AddResource("flat.json", flat))
			compiled, err := compiler.Compile("flat.json")
			testenv.Must(t, err)
			for _, arguments := range slices.Concat(c.takes, c.refuses) {
				value, err := jsonschema.UnmarshalJSON(bytes.NewBufferString(arguments))
				testenv.Must(t, err)
				testenv.Equal(t, []any{arguments, compiled.Validate(value) == nil}, []any{arguments, slices.Contains(c.takes, arguments)})
			}
		})
	}
}

// Version 1 of the official MCP client refuses the whole list of tools for one such property.
func TestAPropertyWhoseSchemaIsTrueOrFalseIsSpeltAsAnObject(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, string(toolcall.ObjectSchema(jsontext.Value(`{"properties":{"any":true,"none":false}}`))),
		`{"properties":{"any":{},"none":{"not":{}}},"type":"object"}`)
}
