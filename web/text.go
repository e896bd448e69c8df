package web

import (
	"context"
	"fmt"
	"html"
	"io"
	"strings"
	"unicode"

	"github.com/a-h/templ"
)

// Text shows untrusted text as text. Characters that are invisible, or that
// reorder their neighbours, become marks, so that what is read is what is there.
func Text(text string) templ.Component {
	return templ.ComponentFunc(func(_ context.Context, w io.Writer) error {
		marked := replaceHidden(html.EscapeString(text), `<span class="mark">U+%04X</span>`)
		_, err := io.WriteString(w, `<bdi dir="ltr">`+marked+`</bdi>`)
		return err
	})
}

func replaceHidden(text, format string) string {
	var shown strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		if Hidden(r) {
			fmt.Fprintf(&shown, format, r)
		} else {
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

const blankBraille = '\u2800'

// Hidden reports whether a character is invisible or reorders its neighbours. Newlines and tabs are neither.
func Hidden(r rune) bool {
	if ' ' <= r && r <= '~' {
		return false // Most of a large file, spared the tables below.
	}
	// IsPrint is false for controls, format characters, unassigned ones, and every space but U+0020.
	return r != '\n' && r != '\t' && (!unicode.IsPrint(r) || r == blankBraille ||
		unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point))
}
