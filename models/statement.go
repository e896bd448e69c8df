package models

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"gorm.io/gorm"
)

// expand writes out the placeholders of lists, numbered for PostgreSQL. As in gorm, a []string becomes (a, b, ...).
func (s statement) expand(numbered bool) (string, []any) {
	var text strings.Builder
	text.Grow(len(s.sql) + 2*len(s.args))
	args := make([]any, 0, len(s.args))
	place := func(arg any) {
		if args = append(args, arg); numbered {
			text.WriteString("$" + strconv.Itoa(len(args)))
		} else {
			text.WriteByte('?')
		}
	}
	rest := s.sql
	for _, arg := range s.args {
		var before string
		before, rest, _ = strings.Cut(rest, "?")
		text.WriteString(before)
		list, isList := arg.([]string)
		switch {
		case !isList:
			place(arg)
		case len(list) == 0:
			text.WriteString("(NULL)")
		default:
			opener := byte('(')
			for _, item := range list {
				text.WriteByte(opener)
				place(item)
				opener = ','
			}
			text.WriteByte(')')
		}
	}
	text.WriteString(rest)
	return text.String(), args
}

// run sends one statement through database/sql.
func (s statement) run(ctx context.Context, pool gorm.ConnPool, numbered bool) error {
	text, args := s.expand(numbered)
	if s.scan == nil {
		_, err := pool.ExecContext(ctx, text, args...)
		return s.failed(err)
	}
	rows, err := pool.QueryContext(ctx, text, args...)
	if err != nil {
		return s.failed(err)
	}
	return s.failed(errors.Join(s.scan(rows), rows.Close()))
}
