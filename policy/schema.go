package policy

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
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
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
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

func loadSchema(f yamltree.Field) (jsontext.Value, *schema) {
	text := jsontext.Value(`{"type":"object"}`)
	if f.Present() {
		text = f.Node.JSON()
		checkKeywords(f)
	}
	compiled, err := compileSchema(text)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		for _, fault := range schemaFaults(invalid.Err) {
			at := descend(f, fault.InstanceLocation)
			at.Fail("%s%s", fault.ErrorKind.LocalizedString(english), spellingHint(at, fault.ErrorKind))
		}
	} else if err != nil {
		f.Fail("%v", err)
	}
	return text, compiled
}

var looseSpelling = regexp.MustCompile(`(?i)^(yes|no|on|off|true|false|-?[\d.]+)$`)

// spellingHint explains why a spelling that the rest of the file takes is refused in a schema.
func spellingHint(f yamltree.Field, fault jsonschema.ErrorKind) string {
	if wrong, ok := fault.(*kind.Type); ok && wrong.Got == "string" && f.Present() && looseSpelling.MatchString(f.Node.Text) {
		return "; a schema is JSON, so write true, false and numbers plainly, with no quotes"
	}
	return ""
}

// checkKeywords refuses unknown keywords. JSON Schema ignores them, so a misspelt `maximum` would be no limit at all.
func checkKeywords(f yamltree.Field) {
	for _, item := range f.Node.Items {
		checkKeywords(yamltree.Field{Node: item, Line: item.Line, Place: f.Place, Problems: f.Problems})
	}
	for _, entry := range f.Node.Entries {
		child := f.Get(entry.Key)
		switch {
		case slices.Contains(schemaKeywords, entry.Key):
			checkKeywords(child)
		case slices.Contains(schemaMapKeywords, entry.Key):
			for _, named := range entry.Value.Entries {
				checkKeywords(child.Get(named.Key))
			}
		case !slices.Contains(plainKeywords, entry.Key) && !strings.HasPrefix(entry.Key, "x-"):
			known := slices.Concat(plainKeywords, schemaKeywords, schemaMapKeywords)
			f.At(child.Line).Fail("unknown JSON Schema keyword %q%s", entry.Key, yamltree.Suggest(entry.Key, known))
		}
	}
}

// descend follows a JSON path as far as the file goes.
func descend(f yamltree.Field, path []string) yamltree.Field {
	for _, step := range path {
		if i, err := strconv.Atoi(step); err == nil && f.Present() && f.Node.Kind == yamltree.List {
			f = f.Items()[i]
		} else {
			f = f.Get(step)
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
// refuseTwinNames keeps a backend that ignores letter case from reading Amount, where the policy has read amount.
func refuseTwinNames(value any) error {
	items, _ := value.([]any)
	object, _ := value.(map[string]any)
	seen := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		folded := strings.ToLower(strings.ToUpper(name))
		if twin, taken := seen[folded]; taken {
			return calls.Refusef(api.CodeInvalidArguments, "The arguments %.64q and %.64q differ only in letter case, so the tool could take one for the other.", twin, name)
		}
		seen[folded], items = name, append(items, object[name])
	}
	for _, item := range items {
		if err := refuseTwinNames(item); err != nil {
			return err
		}
	}
	return nil
}

func (t *tool) validate(arguments jsontext.Value) error {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(arguments))
	if err == nil {
		err = t.schema.Validate(value)
	}
	if err == nil && t.hasAmount {
		return refuseTwinNames(value)
	}
	if err == nil {
		return nil
	}
	if slow, ok := errors.AsType[slowPatternError](err); ok {
		reason := fmt.Sprintf("The arguments cannot be checked against the schema of %s: %v.", t.name, slow)
		return &calls.Refusal{Code: api.CodeInvalidArguments, Reason: reason}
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
	return &calls.Refusal{Code: api.CodeInvalidArguments, Reason: reason, Plain: strings.Join(plain, " ")}
}

// plainFault says to a person what the schema wants of an argument. It never repeats the value, which may be sensitive.
func plainFault(fault *jsonschema.ValidationError) string {
	place := "The arguments"
	if len(fault.InstanceLocation) > 0 {
		place = "“" + fault.InstanceLocation[0] + "”"
		for _, step := range fault.InstanceLocation[1:] {
			if index, err := strconv.Atoi(step); err == nil {
				place += fmt.Sprintf(", item %d", index+1)
			} else {
				place += ", “" + step + "”"
			}
		}
	}
	return place + " " + wanted(fault.ErrorKind) + "."
}

var typeNames = map[string]string{
	"string": "text", "number": "a number", "integer": "a whole number", "boolean": "yes or no",
	"array": "a list", "object": "a set of fields", "null": "empty",
}

func wanted(fault jsonschema.ErrorKind) string {
	switch k := fault.(type) {
	case *kind.Type:
		names := make([]string, len(k.Want))
		for i, name := range k.Want {
			names[i] = typeNames[name]
		}
		return "must be " + strings.Join(names, " or ")
	case *kind.Enum:
		names := make([]string, len(k.Want))
		for i, value := range k.Want {
			names[i] = string(schemaValue(value))
		}
		return "must be one of " + strings.Join(names, ", ")
	case *kind.Const:
		return "must be " + string(schemaValue(k.Want))
	case *kind.Required:
		return "must include " + strings.Join(k.Missing, " and ")
	case *kind.AdditionalProperties:
		return "cannot include " + strings.Join(k.Properties, " or ")
	case *kind.Format:
		return "must be a valid " + k.Want
	case *kind.Pattern:
		return "must match the pattern " + k.Want
	case *kind.UniqueItems:
		return "cannot hold the same item twice"
	}
	return wantedSize(fault)
}

func wantedSize(fault jsonschema.ErrorKind) string {
	switch k := fault.(type) {
	case *kind.Minimum:
		return "must be at least " + money.Decimal(k.Want)
	case *kind.Maximum:
		return "must be at most " + money.Decimal(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be more than " + money.Decimal(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be less than " + money.Decimal(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + money.Decimal(k.Want)
	case *kind.MinLength:
		return fmt.Sprintf("is too short: its length must be at least %d", k.Want)
	case *kind.MaxLength:
		return fmt.Sprintf("is too long: its length must be at most %d", k.Want)
	case *kind.MinItems:
		return fmt.Sprintf("has too few items: it needs at least %d", k.Want)
	case *kind.MaxItems:
		return fmt.Sprintf("has too many items: it takes at most %d", k.Want)
	}
	return "is not a value that this tool takes"
}
