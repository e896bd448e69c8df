package policy

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// maxSchemaFaults is how many mismatches one refusal lists.
const maxSchemaFaults = 5

// JSON Schema's keywords, by what their value holds.
var (
	schemaKeywords = strings.Fields(`items additionalItems prefixItems contains unevaluatedItems additionalProperties
		unevaluatedProperties propertyNames allOf anyOf oneOf not if then else contentSchema`)
	schemaMapKeywords = strings.Fields(`properties patternProperties dependentSchemas $defs definitions`)
	plainKeywords     = strings.Fields(`type enum const required dependentRequired dependencies multipleOf maximum
		exclusiveMaximum minimum exclusiveMinimum maxLength minLength pattern format maxItems minItems uniqueItems
		maxContains minContains maxProperties minProperties title description default deprecated readOnly writeOnly
		example examples contentEncoding contentMediaType $schema $id $ref $anchor $dynamicRef $dynamicAnchor $comment`)
)

var english = message.NewPrinter(language.English)

func loadSchema(f field) (jsontext.Value, *jsonschema.Schema) {
	text := jsontext.Value(`{"type":"object"}`)
	if f.present() {
		text = f.node.JSON()
		checkKeywords(f)
	}
	schema, err := compileSchema(text)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		for _, fault := range schemaFaults(invalid.Err) {
			at := f.descend(fault.InstanceLocation)
			at.fail("%s%s", fault.ErrorKind.LocalizedString(english), at.spellingHint(fault.ErrorKind))
		}
	} else if err != nil {
		f.fail("%v", err)
	}
	return text, schema
}

var looseSpelling = regexp.MustCompile(`(?i)^(yes|no|on|off|true|false|-?[\d.]+)$`)

// spellingHint explains why a spelling that the rest of the file takes is refused in a schema.
func (f field) spellingHint(fault jsonschema.ErrorKind) string {
	if wrong, ok := fault.(*kind.Type); ok && wrong.Got == "string" && f.present() && looseSpelling.MatchString(f.node.Text) {
		return "; a schema is JSON, so write true, false and numbers plainly, with no quotes"
	}
	return ""
}

func compileSchema(text jsontext.Value) (*jsonschema.Schema, error) {
	const location = "twokey:///schema"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // A $ref reads no file and no URL.
	compiler.AssertFormat()
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	return compiler.Compile(location)
}

// checkKeywords refuses unknown keywords. JSON Schema ignores them, so a misspelt `maximum` would be no limit at all.
func checkKeywords(f field) {
	for _, item := range f.node.Items {
		checkKeywords(field{node: item, line: item.Line, place: f.place, problems: f.problems})
	}
	for _, entry := range f.node.Entries {
		child := f.get(entry.Key)
		switch {
		case slices.Contains(schemaKeywords, entry.Key):
			checkKeywords(child)
		case slices.Contains(schemaMapKeywords, entry.Key):
			for _, named := range entry.Value.Entries {
				checkKeywords(child.get(named.Key))
			}
		case !slices.Contains(plainKeywords, entry.Key) && !strings.HasPrefix(entry.Key, "x-"):
			known := slices.Concat(plainKeywords, schemaKeywords, schemaMapKeywords)
			f.at(child.line).fail("unknown JSON Schema keyword %q%s", entry.Key, suggest(entry.Key, known))
		}
	}
}

// descend follows a JSON path as far as the file goes.
func (f field) descend(path []string) field {
	for _, step := range path {
		if i, err := strconv.Atoi(step); err == nil && f.present() && f.node.Kind == yamltree.List {
			f = f.items()[i]
		} else {
			f = f.get(step)
		}
	}
	return f
}

// schemaFaults returns the root causes of a validation error, the first for each place and in a fixed order.
func schemaFaults(err error) []*jsonschema.ValidationError {
	var leaves []*jsonschema.ValidationError
	var collect func(*jsonschema.ValidationError)
	collect = func(fault *jsonschema.ValidationError) {
		if len(fault.Causes) == 0 {
			leaves = append(leaves, fault)
		}
		for _, cause := range fault.Causes {
			collect(cause)
		}
	}
	if root, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		collect(root)
	}
	slices.SortStableFunc(leaves, func(a, b *jsonschema.ValidationError) int {
		return slices.Compare(a.InstanceLocation, b.InstanceLocation)
	})
	return slices.CompactFunc(leaves, func(a, b *jsonschema.ValidationError) bool {
		return len(a.InstanceLocation) > 0 && slices.Equal(a.InstanceLocation, b.InstanceLocation)
	})
}

// validate holds the arguments against the tool's schema. Nothing is coerced.
func (t *tool) validate(arguments jsontext.Value) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(arguments))
	if err == nil {
		err = t.schema.Validate(value)
	}
	if err == nil {
		return nil
	}
	faults := schemaFaults(err)
	var causes, plain []string
	for _, fault := range faults[:min(len(faults), maxSchemaFaults)] {
		place := strings.Join(append([]string{"arguments"}, fault.InstanceLocation...), ".")
		cause := fault.ErrorKind.LocalizedString(english)
		// The library respells values, as in 4.1×10¹⁵, where no mask would find them.
		if len(fault.InstanceLocation) > 0 && slices.Contains(t.handling.Sensitive, fault.InstanceLocation[0]) {
			cause = "it fails " + strings.Join(fault.ErrorKind.KeywordPath(), ".")
		}
		causes, plain = append(causes, place+": "+cause), append(plain, plainFault(fault))
	}
	reason := fmt.Sprintf("The arguments do not fit the schema of %s: %s.", t.name, strings.Join(causes, "; "))
	return &Refusal{Code: api.CodeInvalidArguments, Reason: reason, Plain: strings.Join(plain, " ")}
}
