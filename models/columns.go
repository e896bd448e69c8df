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

// table maps a row's fields to columns, by gorm's names and tags, for the statements of a Batch.
type table struct {
	name    string
	columns []*column
	// selectAll ends where FROM begins.
	selectAll string
}

type column struct {
	name  string
	field []int
	kind  columnKind
	// plain points to the field's underlying type, which drivers handle without a search.
	plain reflect.Type
}

type columnKind int

const (
	textColumn columnKind = iota
	integerColumn
	booleanColumn
	bytesColumn
	jsonColumn
)

var (
	tables sync.Map

	columnKinds = map[reflect.Kind]column{
		reflect.String:  {kind: textColumn, plain: reflect.TypeFor[*string]()},
		reflect.Int:     {kind: integerColumn, plain: reflect.TypeFor[*int]()},
		reflect.Int64:   {kind: integerColumn, plain: reflect.TypeFor[*int64]()},
		reflect.Pointer: {kind: integerColumn, plain: reflect.TypeFor[**int64]()}, // An event's position is only read.
		reflect.Bool:    {kind: booleanColumn, plain: reflect.TypeFor[*bool]()},
		reflect.Slice:   {kind: bytesColumn, plain: reflect.TypeFor[*[]byte]()},
	}
)

// tableOf panics if the type is no row, which is a mistake in the program.
func tableOf[Row any]() *table {
	if known, ok := tables.Load(reflect.TypeFor[Row]()); ok {
		return known.(*table)
	}
	parsed, err := schema.Parse(new(Row), new(sync.Map), schema.NamingStrategy{})
	if err != nil {
		panic(err)
	}
	t := &table{name: parsed.Table, selectAll: "SELECT " + strings.Join(parsed.DBNames, ", ") + " "}
	for _, name := range parsed.DBNames {
		field := parsed.FieldsByDBName[name]
		c := columnKinds[field.FieldType.Kind()]
		c.name, c.field = name, field.StructField.Index
		if field.Serializer != nil {
			c.kind = jsonColumn
		}
		t.columns = append(t.columns, &c)
	}
	tables.Store(reflect.TypeFor[Row](), t)
	return t
}

func namesOf(columns []*column) []string {
	names := make([]string, len(columns))
	for i, c := range columns {
		names[i] = c.name
	}
	return names
}

// appendRow returns a function that scans a row onto the end of a list.
func appendRow[Row any](t *table, rows *[]Row) func(Scanner) error {
	var row, zero Row
	var destinations []any
	fields := reflect.ValueOf(&row).Elem()
	return func(scanner Scanner) error {
		if destinations == nil {
			destinations = t.destinations(fields)
		}
		row = zero
		if err := scanner.Scan(destinations...); err != nil {
			return err
		}
		for i, c := range t.columns {
			if c.kind != jsonColumn {
				continue
			}
			if err := c.decode(*destinations[i].(*[]byte), fields); err != nil {
				return fmt.Errorf("read column %s: %w", c.name, err)
			}
		}
		*rows = append(*rows, row)
		return nil
	}
}

func (t *table) destinations(row reflect.Value) []any {
	destinations := make([]any, len(t.columns))
	for i, c := range t.columns {
		if c.kind == jsonColumn {
			destinations[i] = new([]byte)
		} else {
			destinations[i] = row.FieldByIndex(c.field).Addr().Convert(c.plain).Interface()
		}
	}
	return destinations
}

func (c *column) decode(stored []byte, row reflect.Value) error {
	field := row.FieldByIndex(c.field)
	if field.Kind() == reflect.Slice && string(stored) == "[]" {
		return nil
	}
	return json.Unmarshal(stored, field.Addr().Interface())
}

func (c *column) equal(before, after reflect.Value) bool {
	was, is := before.FieldByIndex(c.field), after.FieldByIndex(c.field)
	switch {
	case c.kind == bytesColumn:
		return was.IsNil() == is.IsNil() && bytes.Equal(was.Bytes(), is.Bytes())
	case c.kind != jsonColumn:
		return was.Equal(is)
	case is.Kind() == reflect.Slice && was.Len()+is.Len() == 0:
		return true
	}
	return reflect.DeepEqual(was.Addr().Interface(), is.Addr().Interface())
}

func (c *column) text(row reflect.Value) string {
	switch field := row.FieldByIndex(c.field); {
	case c.kind == textColumn:
		return field.String()
	case field.Kind() == reflect.Slice && field.Len() == 0:
		return "[]"
	default:
		return string(canon.Marshal(field.Addr().Interface()))
	}
}

func (c *column) integer(row reflect.Value) int64 { return row.FieldByIndex(c.field).Int() }
func (c *column) boolean(row reflect.Value) bool  { return row.FieldByIndex(c.field).Bool() }
func (c *column) bytes(row reflect.Value) []byte  { return row.FieldByIndex(c.field).Bytes() }

// value returns the column of one row as it is stored.
func (c *column) value(row reflect.Value) any {
	switch c.kind {
	case integerColumn:
		return c.integer(row)
	case booleanColumn:
		return c.boolean(row)
	case bytesColumn:
		if stored := c.bytes(row); stored != nil {
			return stored
		}
		return nil
	default:
		return c.text(row)
	}
}

// array returns the column of several rows, and its type in PostgreSQL.
func (c *column) array(rows []reflect.Value) (values any, postgresType string) {
	switch c.kind {
	case integerColumn:
		return collect(rows, c.integer), "bigint[]"
	case booleanColumn:
		return collect(rows, c.boolean), "boolean[]"
	case bytesColumn:
		return collect(rows, c.bytes), "bytea[]"
	default:
		return collect(rows, c.text), "text[]"
	}
}

func collect[From, To any](items []From, read func(From) To) []To {
	values := make([]To, len(items))
	for i, item := range items {
		values[i] = read(item)
	}
	return values
}
