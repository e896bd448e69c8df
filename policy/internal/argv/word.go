package argv

import (
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// literal returns the text of a word that a shell would not expand. plain reads the parts that have no quotes of their own.
func literal(parts []syntax.WordPart, plain func(string) (string, error)) (string, error) {
	var word strings.Builder
	for _, part := range parts {
		text, err := literalPart(part, plain)
		if err != nil {
			return "", err
		}
		word.WriteString(text)
	}
	return word.String(), nil
}

func literalPart(part syntax.WordPart, plain func(string) (string, error)) (string, error) {
	switch part := part.(type) {
	case *syntax.Lit:
		return plain(part.Value)
	case *syntax.SglQuoted:
		if !part.Dollar {
			return part.Value, nil
		}
	case *syntax.DblQuoted:
		if !part.Dollar {
			return literal(part.Parts, unescapeQuoted)
		}
	case *syntax.CmdSubst, *syntax.ProcSubst, *syntax.ArithmExp:
		return "", errSubstitution
	case *syntax.ExtGlob:
		return "", errGlob
	}
	return "", errVariable
}

// unescape reads text outside quotes.
func unescape(text string) (string, error) {
	var plain strings.Builder
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '\\':
			if i++; i == len(text) {
				return "", errOpenEscape
			}
		case '*', '?', '[':
			return "", errGlob
		case '{', '}':
			return "", errBraces
		case '~':
			// A shell leaves it alone elsewhere, as in HEAD~1.
			if i == 0 || text[i-1] == '=' || text[i-1] == ':' {
				return "", errTilde
			}
		}
		plain.WriteByte(text[i])
	}
	return plain.String(), nil
}

var quotedEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")

// unescapeQuoted reads text in double quotes.
func unescapeQuoted(text string) (string, error) { return quotedEscapes.Replace(text), nil }

var bareWord = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)

// Join writes words in their one spelling: with a space between them, and in single quotes where they need any.
func Join(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !bareWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
