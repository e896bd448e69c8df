package calls

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// maxForm is a limit because every pair repeats the names above it, so a small object can make a huge form.
const maxForm = 1 << 20

// EncodeForm writes an object as a form, with nested values as a[b][0]=c. Null, [] and {} give no pair.
func EncodeForm(object jsontext.Value) (string, error) {
	if object.Kind() != jsontext.KindBeginObject {
		return "", Refusef(api.CodePolicyError, "The body of a form must be an object.")
	}
	var form strings.Builder
	err := addToForm(&form, "", object)
	return form.String(), err
}

func addToForm(form *strings.Builder, name string, value jsontext.Value) error {
	switch value.Kind() {
	case jsontext.KindNull:
		return nil
	case jsontext.KindBeginObject:
		return addFields(form, name, value)
	case jsontext.KindBeginArray:
		var items []jsontext.Value
		err := json.Unmarshal(value, &items)
		for i := 0; i < len(items) && err == nil; i++ {
			err = addToForm(form, name+"["+strconv.Itoa(i)+"]", items[i])
		}
		return err
	}
	if form.Len() > 0 {
		form.WriteByte('&')
	}
	if form.WriteString(name + "=" + url.QueryEscape(Plain(value))); form.Len() > maxForm {
		return Refusef(api.CodeInvalidArguments, "The form would be larger than %d MiB.", maxForm>>20)
	}
	return nil
}

func addFields(form *strings.Builder, parent string, object jsontext.Value) error {
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(object, &fields); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		// Servers decode a name before they look for brackets, so this one could pose as a field that rules have checked.
		if key == "" || strings.ContainsAny(key, "[]") {
			return Refusef(api.CodeInvalidArguments, "%q cannot name a field of a form: it is empty or holds a bracket.", key)
		}
		name := url.QueryEscape(key)
		if parent != "" {
			name = parent + "[" + name + "]"
		}
		if err := addToForm(form, name, fields[key]); err != nil {
			return err
		}
	}
	return nil
}

// Plain returns a JSON string's content, and any other value as its JSON.
func Plain(value jsontext.Value) string {
	if value.Kind() == jsontext.KindString {
		if text, err := jsontext.AppendUnquote(nil, value); err == nil {
			return string(text)
		}
	}
	return string(value)
}
