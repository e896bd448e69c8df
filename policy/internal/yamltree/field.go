package yamltree

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Field is a place in the file, present or not. Its readers note a problem and
// return a harmless value, so that one pass finds every fault.
type Field struct {
	Node     *Node
	Line     int
	Place    string
	Problems *[]Error
	// Secrets collects the name of every ${SECRET} that is read from the file.
	Secrets map[string]bool
}

// Read parses a file and gives its top to read. It returns every problem, sorted.
func Read(source []byte, read func(file Field)) []Error {
	tree, fault := Parse(source)
	if fault != nil {
		return []Error{*fault}
	}
	var problems []Error
	read(Field{Node: tree, Line: 1, Problems: &problems, Secrets: map[string]bool{}})
	return Sorted(problems)
}

// Sorted puts problems in line order, once each: an anchor repeats its faults wherever it is used.
func Sorted(problems []Error) []Error {
	slices.SortFunc(problems, func(a, b Error) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Cause, b.Cause))
	})
	return slices.Compact(problems)
}

// KeysSeen is told which keys a loader accepts at each place. A test holds the policy file's schema to that.
var KeysSeen = func(string, []string) {}

// Present reports whether the file has the field.
func (f Field) Present() bool { return f.Node != nil }

// Problem words a problem at the field, without noting it.
func (f Field) Problem(format string, args ...any) Error {
	return Error{Line: f.Line, Cause: strings.TrimPrefix(f.Place+": ", ": ") + fmt.Sprintf(format, args...)}
}

// Fail notes a problem at the field.
func (f Field) Fail(format string, args ...any) {
	*f.Problems = append(*f.Problems, f.Problem(format, args...))
}

// Get returns a key of a mapping. An absent key keeps its parent's line.
func (f Field) Get(key string) Field {
	child := Field{Line: f.Line, Place: strings.TrimPrefix(f.Place+"."+key, "."), Problems: f.Problems, Secrets: f.Secrets}
	if i := f.Node.index(key); i >= 0 {
		child.Node, child.Line = f.Node.Entries[i].Value, f.Node.Entries[i].Line
	}
	return child
}

// Required notes a problem if the field is absent.
func (f Field) Required() Field {
	if !f.Present() {
		f.Fail("is required")
	}
	return f
}

// Keys returns a mapping's keys in the file's order.
func (f Field) Keys() []string {
	if !f.Present() || f.Node.Kind == Null {
		return nil
	}
	if f.Node.Kind != Mapping {
		f.Fail("must be a mapping of keys to values")
	}
	keys := make([]string, len(f.Node.Entries))
	for i, entry := range f.Node.Entries {
		keys[i] = entry.Key
	}
	return keys
}

// Only refuses every key of a mapping but the known ones.
func (f Field) Only(known ...string) Field {
	KeysSeen(f.Place, known)
	for _, key := range f.Keys() {
		if !slices.Contains(known, key) {
			f.At(f.Get(key).Line).Fail("unknown key %q%s", key, Suggest(key, known))
		}
	}
	return f
}

// At returns the field with its problems reported at another line.
func (f Field) At(line int) Field {
	f.Line = line
	return f
}

// Items returns a list's items.
func (f Field) Items() []Field {
	if !f.Present() || f.Node.Kind == Null {
		return nil
	}
	if f.Node.Kind != List {
		f.Fail("must be a list, as in [a, b]")
	}
	items := make([]Field, len(f.Node.Items))
	for i, item := range f.Node.Items {
		items[i] = Field{Node: item, Line: item.Line, Place: fmt.Sprintf("%s[%d]", f.Place, i), Problems: f.Problems, Secrets: f.Secrets}
	}
	return items
}

// SomeItems is Items for a list that may be left out, but not left empty.
func (f Field) SomeItems() []Field {
	items := f.Items()
	if f.Present() && len(items) == 0 && (f.Node.Kind == List || f.Node.Kind == Null) {
		f.Fail("must not be empty")
	}
	return items
}

// Scalar returns the text of a single value, and whether there is one.
func (f Field) Scalar() (string, bool) {
	switch {
	case !f.Present():
	case f.Node.Kind == Scalar:
		return f.Node.Text, true
	case f.Node.Kind == Null:
		f.Fail("has no value")
	default:
		f.Fail("must be a single value; put quotes around text that starts with { or [")
	}
	return "", false
}

// Text returns the text of a single value, or "".
func (f Field) Text() string {
	text, _ := f.Scalar()
	return text
}

// Satisfying returns text that passes a test, which the hint describes.
func (f Field) Satisfying(valid func(string) bool, hint string) string {
	text, ok := f.Scalar()
	if ok && !valid(text) {
		f.Fail("%q is not valid: use %s", text, hint)
	}
	return text
}

// OneOf returns the choice that the field names in any letter case, or "".
func (f Field) OneOf(choices ...string) string {
	text, ok := f.Scalar()
	if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) }); i >= 0 {
		return choices[i]
	}
	if ok {
		f.Fail("unknown value %q%s", text, Suggest(text, choices))
	}
	return ""
}

// Bool reads true or false in any of their YAML spellings.
func (f Field) Bool(fallback bool) bool {
	text, ok := f.Scalar()
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	if ok {
		f.Fail("must be true or false, not %q", text)
	}
	return fallback
}

// Name returns text that IsName takes.
func (f Field) Name() string { return f.Satisfying(IsName, NameHint) }

// Names returns the keys of a mapping whose keys the author chooses.
func (f Field) Names() []string {
	keys := f.Keys()
	for _, key := range keys {
		if !IsName(key) {
			f.Get(key).Fail("this name is not valid: use %s", NameHint)
		}
	}
	return keys
}

// NameHint says what IsName takes.
const NameHint = "letters, digits, _, . and -"

const nameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

// IsName reports whether an author may choose text as a name.
func IsName(text string) bool {
	return text != "" && len(text) <= 128 && strings.Trim(text, nameCharacters) == ""
}

// Count reads a whole number from 1 to most.
func (f Field) Count(fallback, most int) int {
	text, ok := f.Scalar()
	if !ok {
		return fallback
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		f.Fail("must be a whole number from 1 to %d, not %s", most, cmp.Or(text, `""`))
		return fallback
	}
	return n
}

var decimalPattern = regexp.MustCompile(`^\d+(\.\d+)?$`)

// Decimal reads an exact number with no sign. It returns nil if the field is absent.
func (f Field) Decimal() *big.Rat {
	number, _ := new(big.Rat).SetString(f.Satisfying(decimalPattern.MatchString, "digits and a decimal point, as in 1250.50"))
	return number
}

const day = 24 * time.Hour

var daysPattern = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// Duration reads a length of time, which may count days.
func (f Field) Duration(fallback, most time.Duration) time.Duration {
	text, ok := f.Scalar()
	if !ok {
		return fallback
	}
	rest, days := strings.ReplaceAll(text, " ", ""), 0
	if match := daysPattern.FindStringSubmatch(rest); match != nil {
		days, _ = strconv.Atoi(match[1])
		rest = "0s" + match[2]
	}
	length, err := time.ParseDuration(rest)
	length += time.Duration(days) * day
	switch {
	case err != nil || length < time.Millisecond:
		f.Fail("must be a length of time above zero, such as 30s, 15m, 4h or 2d, not %q", text)
	case length > most && most >= day:
		f.Fail("must be at most %dd", most/day)
	case length > most && most < time.Minute:
		f.Fail("must be at most %s", most)
	case length > most:
		f.Fail("must be at most %dm", most/time.Minute)
	}
	return length
}

var sizePattern = regexp.MustCompile(`^(\d{1,13}) ?(?:([KMG])I?)?B?$`)

// Size reads a number of bytes. A kilobyte is 1024 of them, however it is spelt.
func (f Field) Size(fallback, most int64) int64 {
	text, ok := f.Scalar()
	if !ok {
		return fallback
	}
	match := sizePattern.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		f.Fail("must be a size in whole units, such as 512KiB or 2MiB, not %q", text)
		return fallback
	}
	n, _ := strconv.ParseInt(match[1], 10, 64)
	shift := map[string]int{"K": 10, "M": 20, "G": 30}[match[2]]
	if n < 1 || n > most>>shift {
		f.Fail("must be above zero and at most %dMiB, not %s", most>>20, text)
		return fallback
	}
	return n << shift
}

// Suggest offers the choice that a wrong word most resembles, or else lists them all.
func Suggest(wrong string, choices []string) string {
	if len(choices) == 0 {
		return ""
	}
	nearest := slices.MinFunc(choices, func(a, b string) int {
		return cmp.Compare(editDistance(wrong, a), editDistance(wrong, b))
	})
	switch {
	case editDistance(wrong, nearest) <= 2:
		return fmt.Sprintf("; did you mean %q?", nearest)
	case len(choices) <= 16:
		return "; expected one of " + strings.Join(choices, ", ")
	}
	return ""
}

func editDistance(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
