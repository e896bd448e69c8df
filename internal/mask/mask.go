// Package mask hides the values of sensitive arguments, wherever they turn up.
//
// It goes by value, because summaries, errors, URLs and a tool's answer all repeat
// arguments, often in another case or in groups. A part of a value, such as a card's last four digits, is not found.
package mask

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/internal/canon"
)

// Hidden stands in for a value.
const Hidden = "••••"

// A value shorter than this is hidden only as a whole word: a code of 104 says nothing about order 1042.
const distinctive = 8

// Mask hides some arguments. The zero Mask hides nothing.
type Mask struct {
	names []string
	// patterns is sorted longest first, since one value may hold another.
	patterns []pattern
}

// pattern is one spelling of a value, or if loose, the letters of its outline.
type pattern struct {
	text  string
	loose bool
}

// New returns a mask for the values that the named arguments have in any of the given objects.
func New(names []string, arguments ...jsontext.Value) Mask {
	if len(names) == 0 {
		return Mask{}
	}
	var exact, loose []string
	for _, object := range arguments {
		var fields map[string]jsontext.Value
		_ = json.Unmarshal(object, &fields) // What is no object has no values to find.
		for _, name := range names {
			rewrite(fields[name], false, func(value string) string {
				spellings := spell(value)
				exact = append(exact, spellings...)
				for _, spelling := range slices.Compact(spellings) {
					loose = append(loose, loosePattern(spelling))
				}
				return value
			})
		}
	}
	patterns := append(patternsOf(exact, false), patternsOf(loose, true)...)
	slices.SortStableFunc(patterns, func(a, b pattern) int { return cmp.Compare(len(b.text), len(a.text)) })
	return Mask{names: names, patterns: patterns}
}

func patternsOf(texts []string, loose bool) (patterns []pattern) {
	slices.Sort(texts)
	for _, text := range slices.Compact(texts) {
		if text != "" {
			patterns = append(patterns, pattern{text: text, loose: loose})
		}
	}
	return patterns
}

// Exact returns a mask that finds values only as they were written or escaped. Audit logs hold events
// that were masked so, and that can never be rewritten. It is for checking those, and hides too little for anything else.
func (m Mask) Exact() Mask {
	m.patterns = slices.DeleteFunc(slices.Clone(m.patterns), func(p pattern) bool { return p.loose })
	return m
}

// Fits reports whether masked could be the text with some values hidden, whichever they were. If cut, masked may stop anywhere.
func Fits(text, masked string, cut bool) bool {
	if cut {
		masked = strings.TrimRight(masked, "•") + Hidden
	}
	pieces := strings.Split(masked, Hidden)
	rest, fits := strings.CutPrefix(text, pieces[0])
	if len(pieces) == 1 {
		return text == masked
	}
	for _, piece := range pieces[1 : len(pieces)-1] {
		var found bool
		_, rest, found = strings.Cut(rest, piece)
		fits = fits && found
	}
	return fits && strings.HasSuffix(rest, pieces[len(pieces)-1])
}

// spell returns the ways in which URLs, JSON and error messages write a value.
func spell(value string) []string {
	if value == "" {
		return nil
	}
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	escaped, quoted := url.QueryEscape(value), inner(strconv.Quote(value))
	return []string{
		value, escaped, strings.ReplaceAll(escaped, "+", "%20"), inner(string(canon.Marshal(value))),
		quoted, strings.NewReplacer(`\"`, `"`, `'`, `\'`).Replace(quoted),
	}
}

// Text masks text.
func (m Mask) Text(text string) string {
	var outlined string
	var o outline
	for _, p := range m.patterns {
		if !p.loose {
			text = hide(text, p.text)
			continue
		}
		if outlined != text {
			outlined, o = text, outlineOf(text)
		}
		text = o.hide(text, p.text)
	}
	return text
}

func hide(text, value string) string {
	pieces := strings.Split(text, value)
	var out strings.Builder
	for i, piece := range pieces[:len(pieces)-1] {
		out.WriteString(piece)
		if len(value) < distinctive && joined(piece, pieces[i+1]) {
			out.WriteString(value)
		} else {
			out.WriteString(Hidden)
		}
	}
	return out.String() + pieces[len(pieces)-1]
}

// joined reports whether what stands between two texts is part of a longer word.
func joined(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	// In a URL, the character before may be the end of an escape, as in %20.
	return (inWord(last) && !strings.Contains(before[max(len(before)-3, 0):], "%")) || inWord(first)
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

// Document masks the strings and numbers of a JSON value. Anything else it masks as text.
func (m Mask) Document(document []byte) []byte {
	switch {
	case len(m.names) == 0 || len(document) == 0:
		return document
	case !jsontext.Value(document).IsValid():
		return []byte(m.Text(string(document)))
	}
	return rewrite(document, true, m.Text)
}

// Nested masks a text and, if the text is a JSON object or array, each string in it in the same way.
// An escape such as \u00e9 then hides nothing from the mask, however deep it lies.
func (m Mask) Nested(text string) string {
	start := strings.TrimSpace(text)
	if len(m.names) == 0 || (!strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[")) || !jsontext.Value(text).IsValid() {
		return m.Text(text)
	}
	return string(rewrite(jsontext.Value(text), true, m.Nested))
}

// Arguments hides the named arguments whole, whatever their type, and masks the rest.
func (m Mask) Arguments(arguments []byte) []byte {
	var fields map[string]jsontext.Value
	if len(m.names) == 0 || json.Unmarshal(arguments, &fields) != nil {
		return m.Document(arguments)
	}
	for name, value := range fields {
		if fields[name] = m.Document(value); slices.Contains(m.names, name) {
			fields[name] = canon.Marshal(Hidden)
		}
	}
	return canon.Marshal(fields)
}

// Form is Arguments for an encoded form, where a nested argument is several pairs.
func (m Mask) Form(form string) string {
	if len(m.names) == 0 || form == "" {
		return form
	}
	pairs := strings.Split(form, "&")
	for i, pair := range pairs {
		name, _, _ := strings.Cut(pair, "=")
		name, _, _ = strings.Cut(name, "[")
		if pairs[i] = m.Text(pair); slices.ContainsFunc(m.names, func(hidden string) bool { return url.QueryEscape(hidden) == name }) {
			pairs[i] = name + "=" + Hidden
		}
	}
	return strings.Join(slices.Compact(pairs), "&")
}

// rewrite hides the whole document if two of its names become one.
func rewrite(document jsontext.Value, names bool, change func(string) string) jsontext.Value {
	changed, ok := canon.Rewrite(document, names, change)
	if !ok {
		return canon.Marshal(Hidden)
	}
	return changed
}

// leastLoose is the shortest value that is found loosely. A country of IN must not hide the word "in".
const leastLoose = 3

// encodedSpace separates groups in a URL.
const encodedSpace = "%20"

// outline is the letters and digits of a text, without case, accents or styles, and with nothing between them.
type outline struct {
	letters string
	// from holds, for each byte of letters, where its character starts in the text.
	from []int
}

func outlineOf(text string) outline {
	letters, from := make([]byte, 0, len(text)), make([]int, 0, len(text))
	folded := map[rune]string{}
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		switch {
		case strings.HasPrefix(text[i:], encodedSpace):
			size = len(encodedSpace)
		case strings.HasPrefix(text[i:], Hidden):
			letters = append(letters, 0) // No value reaches across one that is hidden already.
			size = len(Hidden)
		case !inWord(r):
		case r < utf8.RuneSelf:
			letters = append(letters, byte(unicode.ToLower(r)))
		default:
			plain, known := folded[r]
			if !known {
				plain = fold(r)
				folded[r] = plain
			}
			letters = append(letters, plain...)
		}
		for len(from) < len(letters) {
			from = append(from, i)
		}
		i += size
	}
	return outline{letters: string(letters), from: from}
}

// fold returns the plain letters that a character stands for: u for Ü, and ss for ß.
func fold(r rune) string {
	parts := cases.Fold().String(norm.NFKD.String(string(unicode.ToUpper(r))))
	return strings.Join(strings.FieldsFunc(parts, func(part rune) bool { return !inWord(part) }), "")
}

// loosePattern returns the outline by which a value is found in another case or grouping, or "" if that says too little.
func loosePattern(value string) string {
	letters := outlineOf(value).letters
	if len(letters) < leastLoose || (len(letters) < distinctive && !onlyGrouped(value)) {
		return ""
	}
	return letters
}

// onlyGrouped reports whether nothing but spaces, dashes and invisible characters stands between the letters and digits.
func onlyGrouped(text string) bool {
	return !strings.ContainsFunc(strings.ReplaceAll(text, encodedSpace, ""), func(r rune) bool {
		return !inWord(r) && !unicode.In(r, unicode.White_Space, unicode.Dash, unicode.Cf, unicode.Mn)
	})
}

// hide masks each part of the outline's text that has the given letters. A short value must be whole words
// there, with only spaces or dashes inside: a code of 3704 says nothing about $37.04.
func (o outline) hide(text, letters string) string {
	var out strings.Builder
	copied := 0
	for next := 0; ; {
		i := strings.Index(o.letters[next:], letters)
		if i < 0 {
			break
		}
		first := next + i
		start, end := o.from[first], o.from[first+len(letters)-1]
		_, size := utf8.DecodeRuneInString(text[end:])
		end += size
		if start < copied || len(letters) < distinctive && (joined(text[:start], text[end:]) || !onlyGrouped(text[start:end])) {
			next = first + 1
			continue
		}
		out.WriteString(text[copied:start])
		out.WriteString(Hidden)
		copied, next = end, first+len(letters)
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}
