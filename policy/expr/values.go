package expr

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
)

// String returns a string value.
func String(text string) Value { return types.String(text) }

// Bool returns true or false.
func Bool(truth bool) Value { return types.Bool(truth) }

// List returns a list value.
func List(items []Value) Value { return types.NewRefValList(types.DefaultTypeAdapter, items) }

// Object returns a map value. It iterates in key order, so that a summary or
// body built from it, and with it the review digest, is the same every time.
func Object(fields map[string]Value) Value {
	pairs := make([]Value, 0, 2*len(fields))
	for name, value := range fields {
		pairs = append(pairs, types.String(name), value)
	}
	return objectOf(pairs)
}

// objectOf is Object for names and values in turn. No name may come twice.
func objectOf(pairs []Value) Value {
	entries, keys := make(map[Value]Value, len(pairs)/2), make([]Value, 0, len(pairs)/2)
	for i := 0; i+1 < len(pairs); i += 2 {
		entries[pairs[i]] = pairs[i+1]
		keys = append(keys, pairs[i])
	}
	slices.SortFunc(keys, func(a, b Value) int { return cmp.Compare(a.(types.String), b.(types.String)) })
	return orderedMap{Mapper: types.NewRefValMap(types.DefaultTypeAdapter, entries), keys: types.NewRefValList(types.DefaultTypeAdapter, keys)}
}

type orderedMap struct {
	traits.Mapper
	keys traits.Lister
}

func (m orderedMap) Iterator() traits.Iterator { return m.keys.Iterator() }

// orderKeys does the same for a map that an expression has built. Other values pass through.
func orderKeys(value Value) Value {
	fields, isMap := value.(traits.Mapper)
	if _, ordered := value.(orderedMap); ordered || !isMap {
		return value
	}
	var keys []Value
	for it := fields.Iterator(); it.HasNext() == types.True; {
		keys = append(keys, it.Next())
	}
	slices.SortFunc(keys, func(a, b Value) int {
		if comparer, ok := a.(traits.Comparer); ok {
			if order, ok := comparer.Compare(b).(types.Int); ok {
				return int(order)
			}
		}
		return strings.Compare(TypeName(a), TypeName(b))
	})
	return orderedMap{Mapper: fields, keys: types.NewRefValList(types.DefaultTypeAdapter, keys)}
}

// Items returns a list's elements.
func Items(value Value) ([]Value, bool) {
	list, ok := value.(traits.Lister)
	if !ok {
		return nil, false
	}
	var items []Value
	for it := list.Iterator(); it.HasNext() == types.True; {
		items = append(items, it.Next())
	}
	return items, true
}

// TypeName names a value's type for an error message.
func TypeName(value Value) string {
	if _, ok := exact(value); ok {
		return "a number"
	}
	switch value.Type() {
	case types.NullType:
		return "null"
	case types.TimestampType:
		return "a timestamp"
	case types.DurationType:
		return "a duration"
	}
	return "a " + value.Type().TypeName()
}

// IsAbsent reports whether a value is an optional that holds nothing, or null.
func IsAbsent(value Value) bool {
	optional, ok := value.(*types.Optional)
	return ok && (!optional.HasValue() || optional.GetValue() == types.NullValue)
}

// FromJSON converts JSON that canon has checked. Integers keep every digit.
func FromJSON(text jsontext.Value) (Value, error) {
	return decode(jsontext.NewDecoder(bytes.NewBuffer(text)))
}

func decode(decoder *jsontext.Decoder) (Value, error) {
	token, err := decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case jsontext.KindBeginArray:
		items, err := decodeUntil(decoder, jsontext.KindEndArray)
		return List(items), err
	case jsontext.KindBeginObject:
		items, err := decodeUntil(decoder, jsontext.KindEndObject)
		return objectOf(items), err
	case jsontext.KindString:
		return types.String(token.String()), nil
	case jsontext.KindNumber:
		return parseNumber(token.String())
	case jsontext.KindTrue, jsontext.KindFalse:
		return types.Bool(token.Bool()), nil
	default:
		return types.NullValue, nil
	}
}

func decodeUntil(decoder *jsontext.Decoder, end jsontext.Kind) ([]Value, error) {
	var items []Value
	for decoder.PeekKind() != end {
		item, err := decode(decoder)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := decoder.ReadToken()
	return items, err
}

// ToJSON returns a value as canonical JSON.
func ToJSON(value Value) (jsontext.Value, error) {
	switch value := value.(type) {
	case types.Null:
		return jsontext.Value("null"), nil
	case *types.Optional:
		if value.HasValue() {
			return ToJSON(value.GetValue())
		}
		return ToJSON(types.NullValue)
	case types.Double:
		if math.IsNaN(float64(value)) || math.IsInf(float64(value), 0) {
			return nil, fmt.Errorf("%v has no JSON form", value)
		}
		return canon.Marshal(float64(value)), nil
	case types.Int:
		return strconv.AppendInt(nil, int64(value), 10), nil
	case types.String:
		text, _ := jsontext.AppendQuote(nil, value) // Invalid UTF-8 is replaced, as canon does.
		return text, nil
	case types.Timestamp:
		return ToJSON(Time(value.Time).ConvertToType(types.StringType))
	case types.Duration:
		return ToJSON(value.ConvertToType(types.StringType))
	case types.Bool, types.Uint, bigInt:
		return canon.Marshal(value.Value()), nil
	case traits.Lister:
		return listToJSON(value)
	case traits.Mapper:
		return mapToJSON(value)
	}
	return nil, fmt.Errorf("%s has no JSON form", TypeName(value))
}

func listToJSON(list traits.Lister) (jsontext.Value, error) {
	items, _ := Items(list)
	array := make([]jsontext.Value, len(items))
	size := 0
	for i, item := range items {
		var err error
		if array[i], err = ToJSON(item); err != nil {
			return nil, err
		}
		if size += len(array[i]); size > maxJSON {
			return nil, errTooLarge
		}
	}
	return canon.Marshal(array), nil
}

func mapToJSON(fields traits.Mapper) (jsontext.Value, error) {
	object, size := map[string]jsontext.Value{}, 0
	for it := fields.Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		name, ok := key.(types.String)
		if !ok {
			return nil, fmt.Errorf("a JSON key must be a string, not %s", TypeName(key))
		}
		var err error
		if object[string(name)], err = ToJSON(fields.Get(key)); err != nil {
			return nil, err
		}
		if size += len(object[string(name)]); size > maxJSON {
			return nil, errTooLarge
		}
	}
	return canon.Marshal(object), nil
}

// Restore is FromJSON for the stored value of a name, which gives SubmittedAt its type again.
func Restore(name string, text jsontext.Value) (Value, error) {
	value, err := FromJSON(text)
	if err == nil && name == SubmittedAt {
		value = toTimestamp(value)
	}
	return value, err
}
