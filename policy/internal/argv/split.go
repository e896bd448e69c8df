// Package argv turns the text of a command into its words, and holds the words against
// a grammar. It expands nothing and runs nothing. Its errors are written for a model.
package argv

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"

	"github.com/twokey/twokey/policy/calls"
)

// MaxLength bounds a command's text in bytes, and so the depth to which the parser recurses.
const MaxLength = 4096

// The shell's features, each with what to do without it.
var (
	errNewline      = unsupported("newlines", "send one command on one line")
	errControl      = unsupported("control characters", "leave them out")
	errPipe         = unsupported("pipes", "run one command at a time, and read its output")
	errList         = unsupported("command lists (;, &, && and ||)", "run one command at a time")
	errRedirect     = unsupported("redirects", "the output comes back to you, and input must be a file that the command names")
	errSubstitution = unsupported("substitutions", "write the value out, or put the text in single quotes")
	errVariable     = unsupported("variables and other uses of $", "write the value out, or put the text in single quotes")
	errGlob         = unsupported("globs (*, ? and [)", "name each file, or put the text in quotes")
	errBraces       = unsupported("braces", "write each word out, or put the text in quotes")
	errTilde        = unsupported("tildes", "there is no home folder, so use a path in the workspace")
	errAssignment   = unsupported("assignments", "the environment cannot be changed")
	errComment      = unsupported("comments", "leave the comment out, or put the # in quotes")
	errCompound     = unsupported("subshells, groups and shell keywords", "send one plain command")
	errOpenQuote    = unsupported("open quotes", "close the quote")
	errOpenEscape   = unsupported("backslashes at the end", "remove the backslash, or put it in single quotes")
)

func unsupported(feature, advice string) error {
	return fmt.Errorf("there is no shell, so %s are refused: %s", feature, advice)
}

// Split returns the words of one simple command, without their quotes. There is at least one.
func Split(text string) ([]string, error) {
	call, err := parse(text)
	if err != nil {
		return nil, err
	}
	words := make([]string, len(call.Args))
	for i, word := range call.Args {
		if words[i], err = literal(word.Parts, unescape); err != nil {
			return nil, err
		}
	}
	return words, nil
}

func parse(text string) (*syntax.CallExpr, error) {
	switch {
	case len(text) > MaxLength:
		return nil, fmt.Errorf("it is longer than %d bytes", MaxLength)
	case strings.ContainsAny(text, "\n\r"):
		return nil, errNewline
	case !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return r != '\t' && calls.Hidden(r) }):
		return nil, errControl
	}
	// Bash's syntax is the widest in common use, so it names the most mistakes.
	file, err := syntax.NewParser(syntax.Variant(syntax.LangBash), syntax.KeepComments(true)).Parse(strings.NewReader(text), "")
	switch {
	case err != nil:
		return nil, explain(err)
	case len(file.Last) > 0:
		return nil, errComment
	case len(file.Stmts) == 0:
		return nil, errors.New("it is empty")
	case len(file.Stmts) > 1:
		return nil, errList
	}
	return simple(file.Stmts[0])
}

func explain(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "without closing quote"):
		return errOpenQuote
	case strings.Contains(text, "here-document"):
		return errRedirect
	}
	return fmt.Errorf("it is not one plain command (%w): put punctuation in single quotes", err)
}

func simple(statement *syntax.Stmt) (*syntax.CallExpr, error) {
	switch {
	case len(statement.Comments) > 0:
		return nil, errComment
	case len(statement.Redirs) > 0:
		return nil, errRedirect
	case statement.Semicolon.IsValid():
		return nil, errList
	case statement.Negated:
		return nil, errCompound
	}
	switch command := statement.Cmd.(type) {
	case *syntax.CallExpr:
		if len(command.Assigns) > 0 {
			return nil, errAssignment
		}
		return command, nil
	case *syntax.DeclClause:
		return nil, errAssignment
	case *syntax.BinaryCmd:
		if command.Op == syntax.Pipe || command.Op == syntax.PipeAll {
			return nil, errPipe
		}
		return nil, errList
	}
	return nil, errCompound
}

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
