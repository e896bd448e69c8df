package expr

import (
	"cmp"
	"slices"
	"time"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"

	"github.com/twokey/twokey/internal/zone"
)

// Time returns a timestamp value.
func Time(at time.Time) Value { return types.Timestamp{Time: at.UTC()} }

// localLayouts are the ways in which services write a time with no zone.
var localLayouts = []string{"2006-01-02T15:04:05", time.DateTime, "2006-01-02T15:04", "2006-01-02 15:04", time.DateOnly}

func parseLocal(value Value, location *time.Location) (Value, bool) {
	text, _ := value.(types.String)
	for _, layout := range localLayouts {
		if at, err := time.ParseInLocation(layout, string(text), location); err == nil {
			return Time(at), true
		}
	}
	return nil, false
}

// toTimestamp is CEL's timestamp(), with errors that say what to write. They do not quote the value, which an agent may not be meant to see.
func toTimestamp(value Value) Value {
	converted := value.ConvertToType(types.TimestampType)
	if !types.IsError(converted) {
		return converted
	}
	if _, isLocal := parseLocal(value, time.UTC); isLocal {
		return types.NewErr(`the time has no zone, so name the one that it is in, as in timestamp(text, "UTC") or timestamp(text, "America/New_York")`)
	}
	return types.NewErr("timestamp needs a time such as 2027-04-12T08:30:00Z, or whole seconds since 1970, and got %s that is neither", TypeName(value))
}

// timestampIn reads a time on the clock of a zone, unless the time has a zone of its own.
func timestampIn(value, name Value) Value {
	text, _ := name.(types.String)
	location, err := zone.Load(string(text))
	if err != nil || text == "" {
		return types.NewErr(`timestamp needs the IANA name of a zone, such as "UTC" or "America/New_York"`)
	}
	if at, isLocal := parseLocal(value, location); isLocal {
		return at
	}
	return toTimestamp(value)
}

// toDuration is CEL's duration(), with an error that says what to write.
func toDuration(value Value) Value {
	if converted := value.ConvertToType(types.DurationType); !types.IsError(converted) {
		return converted
	}
	return types.NewErr(`duration needs hours, minutes or seconds, as in duration("90m"); a day is "24h"`)
}

// zoneTakers are the accessors of a timestamp that take a zone.
var zoneTakers = []string{
	overloads.TimeGetFullYear, overloads.TimeGetMonth, overloads.TimeGetDayOfYear, overloads.TimeGetDayOfMonth, overloads.TimeGetDate,
	overloads.TimeGetDayOfWeek, overloads.TimeGetHours, overloads.TimeGetMinutes, overloads.TimeGetSeconds, overloads.TimeGetMilliseconds,
}

// checkTimes finds the times, durations and zones that are written out in an expression, and that would fail at every call.
func checkTimes(tree *ast.AST) error {
	for _, e := range ast.MatchDescendants(ast.NavigateAST(tree), ast.KindMatcher(ast.CallKind)) {
		if fault, failed := tryWrittenTime(e.AsCall()).(*types.Err); failed {
			return fault
		}
	}
	return nil
}

func tryWrittenTime(call ast.CallExpr) Value {
	name, args := call.FunctionName(), call.Args()
	if len(args) == 0 {
		return nil
	}
	last, isWritten := args[len(args)-1].AsLiteral().(types.String)
	switch {
	case !isWritten:
	case name == overloads.TypeConvertDuration:
		return toDuration(last)
	case name == overloads.TypeConvertTimestamp && len(args) == 1:
		return toTimestamp(last)
	case name == overloads.TypeConvertTimestamp:
		return timestampIn(cmp.Or[Value](args[0].AsLiteral(), Time(time.Time{})), last)
	case slices.Contains(zoneTakers, name):
		if types.IsError(types.Timestamp{}.Receive(overloads.TimeGetHours, overloads.TimestampToHoursWithTz, []Value{last})) {
			return types.NewErr(`%s needs the IANA name of a zone, such as "UTC" or "America/New_York"`, name)
		}
	}
	return nil
}

// mixesTimeAndText reports whether one value is a timestamp and the other a string. They are never equal, whatever the string says.
func mixesTimeAndText(a, b Value) bool {
	return (a.Type() == types.TimestampType && b.Type() == types.StringType) || (a.Type() == types.StringType && b.Type() == types.TimestampType)
}
