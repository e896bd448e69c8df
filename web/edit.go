package web

import (
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The edit form's fields are named by how to read them, and then by their argument.
const (
	EditTextPrefix = "text."
	EditJSONPrefix = "json."
)

type editField struct{ label, name, value, hint string }

// editFields offers a plain string as it is. Anything else goes as JSON, which a browser cannot alter on the way.
func (v CardView) editFields() []editField {
	var arguments map[string]jsontext.Value
	_ = json.Unmarshal(v.Action.Arguments, &arguments) // Arguments that were tampered with cannot be edited.
	fields := make([]editField, len(v.Handling.Editable))
	for i, name := range v.Handling.Editable {
		value := arguments[name]
		f := editField{label: name, name: EditJSONPrefix + name, value: string(value), hint: "As JSON"}
		switch text, err := jsontext.AppendUnquote(nil, value); {
		case err == nil && !strings.ContainsFunc(string(text), unicode.IsControl):
			f.name, f.value, f.hint = EditTextPrefix+name, string(text), ""
		case value.Kind() == jsontext.KindNumber:
			f.hint = "A number"
		case value == nil:
			f.hint = "Not set; as JSON"
		}
		if v.Refusal.Form.Has(f.name) {
			f.value = v.Refusal.Form.Get(f.name)
		}
		fields[i] = f
	}
	return fields
}
