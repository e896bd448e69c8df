package yamltree

import (
	"errors"
	"regexp"
	"slices"

	"github.com/goccy/go-yaml"
)

// slips are what editors, chat windows and fingers do to a line, and the parser reports as something else.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile(`^ *\t`), "this line is indented with a tab; YAML needs spaces"},
	{regexp.MustCompile(`^ *- *\t`), "this line has a tab after its dash; YAML needs a space"},
	{regexp.MustCompile("^```"), "this line is a Markdown fence; remove it"},
	{regexp.MustCompile(`^[^#"']*\x{a0}`), "this line has a no-break space, and YAML needs a plain one"},
	{regexp.MustCompile(`^[ -]*\w+:[^\s/]`), "this line needs a space after its colon"},
	{regexp.MustCompile(`^[^#"']*[:,\[] *[“‘]`), `this line has curly quotes, and YAML needs straight ones, as in "text"`},
}

var needsQuotes = regexp.MustCompile(`\{\{|^[^{]*: [^{]*: `)

func syntaxError(err error, lines [][]byte) *Error {
	fault := &Error{1, err.Error()}
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		fault = &Error{min(max(located.GetToken().Position.Line, 1), len(lines)), located.GetMessage()}
	}
	// The parser may notice a slip one line early or late.
	first := max(fault.Line-2, 0)
	for _, slip := range slips {
		if i := slices.IndexFunc(lines[first:min(fault.Line+1, len(lines))], slip.pattern.Match); i >= 0 {
			return &Error{first + i + 1, slip.cause}
		}
	}
	if needsQuotes.Match(lines[fault.Line-1]) {
		fault.Cause += "; put quotes around text that holds {{ or a colon"
	}
	return fault
}
