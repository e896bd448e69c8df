package expr

import "cel.dev/cel-go/common/types"

// pick returns, for each value in turn, the next element of the list whose field has it.
// No element is taken twice, and a value with none left is skipped.
func pick(list, name, values Value) Value {
	elements, isList := Items(list)
	wanted, areValues := Items(values)
	if !isList || !areValues {
		return types.NewErr("pick needs a list, the name of a field and a list of values")
	}
	left := map[string][]Value{}
	for _, element := range elements {
		value := field(element, name)
		if types.IsError(value) {
			return value
		}
		key, ok := pickKey(value)
		if !ok {
			return types.NewErr("pick needs a string or a number in every %v, not %s", name, TypeName(value))
		}
		left[key] = append(left[key], element)
	}
	var picked []Value
	for _, value := range wanted {
		key, ok := pickKey(value)
		if !ok {
			return types.NewErr("pick looks for strings or numbers, not %s", TypeName(value))
		}
		if matches := left[key]; len(matches) > 0 {
			picked, left[key] = append(picked, matches[0]), matches[1:]
		}
	}
	return List(picked)
}

// pickKey keeps "5" apart from 5, as == does.
func pickKey(value Value) (string, bool) {
	if text, ok := value.(types.String); ok {
		return `"` + string(text), true
	}
	if number, ok := Decimal(value); ok {
		return number.RatString(), true
	}
	return "", false
}
