package policy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	maxOfferedSchema = 64 << 10
	// maxMendings bounds the rounds of mending. One is the rule, but a mended keyword can uncover another fault.
	maxMendings = 8
)

// formats are those that the validator knows. In an upstream's schema they are the upstream's to check, if it wishes.
var formats = strings.Fields(`date-time date time duration period email hostname ipv4 ipv6 uri uri-reference uri-template
	iri iri-reference uuid json-pointer relative-json-pointer semver`)

// compileOffered compiles a schema that an upstream wrote, and returns it as agents are to see it.
// What JSON Schema does not allow in it is mended or dropped, since the upstream's other clients pay it no heed either.
func compileOffered(text jsontext.Value) (jsontext.Value, *schema, error) {
	if len(text) > maxOfferedSchema {
		return nil, nil, fmt.Errorf("its schema is larger than %d KiB", maxOfferedSchema>>10)
	}
	document, _ := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	root, isObject := document.(map[string]any)
	if kind, named := root["type"].(string); !isObject || (named && kind != "object") {
		return nil, nil, errors.New("its schema does not describe an object")
	}
	for round := 0; ; round++ {
		compiled, err := compileSchema(text, formats...)
		if err == nil {
			return text, compiled, nil
		}
		if round == maxMendings || !mend(root, err) {
			return nil, nil, fmt.Errorf("its schema cannot be used: %s", oneLine(err.Error()))
		}
		text = schemaValue(root)
	}
}

// mend changes what kept a schema from compiling, and reports whether there was anything to try.
func mend(root map[string]any, cause error) bool {
	invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](cause)
	if !ok {
		_, hasDialect := root["$schema"] // It may name one that is unknown.
		delete(root, "$schema")
		return hasDialect
	}
	faults := schemaFaults(invalid.Err)
	for i, fault := range faults {
		// Where a keyword takes two forms, a fault inside the one is also reported as not being the other.
		at := fault.InstanceLocation
		if i+1 == len(faults) || len(faults[i+1].InstanceLocation) <= len(at) || !slices.Equal(at, faults[i+1].InstanceLocation[:len(at)]) {
			mendAt(root, at)
		}
	}
	return true
}

// mendAt returns a schema, or a list of them, without the fault that lies at the path.
func mendAt(value any, path []string) any {
	if len(path) == 0 {
		return map[string]any{}
	}
	keyword, inside := path[0], path[1:]
	if list, isList := value.([]any); isList {
		if i, err := strconv.Atoi(keyword); err == nil && i < len(list) {
			list[i] = mendAt(list[i], inside)
		}
		return list
	}
	keywords, _ := value.(map[string]any)
	named, _ := keywords[keyword].(map[string]any)
	switch {
	case len(inside) > 0 && named != nil && slices.Contains(schemaMapKeywords, keyword):
		named[inside[0]] = mendAt(named[inside[0]], inside[1:])
	case len(inside) > 0 && keywords[keyword] != nil && slices.Contains(schemaKeywords, keyword):
		mendAt(keywords[keyword], inside)
	case keywords[keyword] == true && (keyword == "exclusiveMinimum" || keyword == "exclusiveMaximum"):
		// Draft 4 and OpenAPI 3.0 have the bound itself in minimum or maximum.
		bound := strings.ToLower(strings.TrimPrefix(keyword, "exclusive"))
		keywords[keyword] = keywords[bound]
		delete(keywords, bound)
	default:
		delete(keywords, keyword)
	}
	return value
}

// promisedOutput returns an upstream's output schema if it is sound as it stands, and otherwise nil.
// A client that cannot compile one refuses the whole list of tools.
func promisedOutput(text jsontext.Value) jsontext.Value {
	if len(text) == 0 {
		return nil
	}
	mended, compiled, err := compileOffered(text)
	if err != nil || !bytes.Equal(mended, text) || soleType(compiled.outline) != "object" || len(compiled.outline.Types.ToStrings()) > 1 {
		return nil
	}
	for _, property := range compiled.outline.Properties {
		if property.Bool != nil {
			return nil
		}
	}
	return text
}
