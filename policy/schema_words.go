package policy

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"github.com/twokey/twokey/internal/money"
)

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
