package mask

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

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
