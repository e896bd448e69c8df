package models

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm/schema"

	"github.com/twokey/twokey/internal/canon"
)

// layout maps a row's type to its columns, by gorm's names and tags, for the statements that are queued.
type layout struct {
	table   string
	columns []field
	// selectAll lacks its clauses, and insertInto its rows.
	selectAll, insertInto string
}

type field struct {
	name  string
	index []int
	json  bool
	// plain points to the field's underlying type, which drivers handle without a search.
	plain reflect.Type
}

var layouts sync.Map

var plainPointers = map[reflect.Kind]reflect.Type{
	reflect.String: reflect.TypeFor[*string](), reflect.Bool: reflect.TypeFor[*bool](), reflect.Slice: reflect.TypeFor[*[]byte](),
	reflect.Int: reflect.TypeFor[*int](), reflect.Int64: reflect.TypeFor[*int64](),
}

// layoutOf panics if the type is no row, which is a mistake in the program.
func layoutOf[Row any]() *layout {
	if known, ok := layouts.Load(reflect.TypeFor[Row]()); ok {
		return known.(*layout)
	}
	parsed, err := schema.Parse(new(Row), new(sync.Map), schema.NamingStrategy{})
	if err != nil {
		panic(err)
	}
	l := &layout{table: parsed.Table}
	for _, name := range parsed.DBNames {
		column := parsed.FieldsByDBName[name]
		plain, ok := plainPointers[column.FieldType.Kind()]
		if !ok {
			plain = reflect.PointerTo(column.FieldType)
		}
		l.columns = append(l.columns, field{name: name, index: column.StructField.Index, json: column.Serializer != nil, plain: plain})
	}
	names := strings.Join(parsed.DBNames, ", ")
	l.selectAll, l.insertInto = "SELECT "+names+" FROM "+l.table+" ", "INSERT INTO "+l.table+" ("+names+") VALUES "
	layouts.Store(reflect.TypeFor[Row](), l)
	return l
}

// scan fills the row that a pointer names.
func (l *layout) scan(rows rowReader, row any) error {
	fields := reflect.ValueOf(row).Elem()
	destinations := make([]any, len(l.columns))
	for i, c := range l.columns {
		if c.json {
			destinations[i] = new([]byte)
		} else {
			destinations[i] = fields.FieldByIndex(c.index).Addr().Convert(c.plain).Interface()
		}
	}
	if err := rows.Scan(destinations...); err != nil {
		return err
	}
	for i, c := range l.columns {
		if !c.json {
			continue
		}
		if err := json.Unmarshal(*destinations[i].(*[]byte), fields.FieldByIndex(c.index).Addr().Interface()); err != nil {
			return fmt.Errorf("read column %s: %w", c.name, err)
		}
	}
	return nil
}

// values returns a row's columns as they are stored. They share no memory with it.
func (l *layout) values(row any) []any {
	fields := reflect.ValueOf(row).Elem()
	values := make([]any, len(l.columns))
	for i, c := range l.columns {
		switch value := fields.FieldByIndex(c.index); {
		case c.json && value.Kind() == reflect.Slice && value.Len() == 0:
			values[i] = "[]"
		case c.json:
			values[i] = string(canon.Marshal(value.Interface()))
		case value.Kind() == reflect.String:
			values[i] = value.String()
		case value.CanInt():
			values[i] = value.Int()
		case value.Kind() != reflect.Slice:
			values[i] = value.Interface()
		case !value.IsNil():
			values[i] = bytes.Clone(value.Bytes())
		}
	}
	return values
}

// changes returns the assignments that turn one set of values into another.
func (l *layout) changes(before, after []any) (assignments []string, args []any) {
	for i, c := range l.columns {
		if !reflect.DeepEqual(before[i], after[i]) {
			assignments, args = append(assignments, c.name+" = ?"), append(args, after[i])
		}
	}
	return assignments, args
}

func (l *layout) placeholders() string { return "(?" + strings.Repeat(", ?", len(l.columns)-1) + ")" }
