package main

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/twokey/twokey/web"
)

// visible makes untrusted text one line that a terminal shows and does not obey.
// It escapes as JSON does, so a line of JSON keeps its meaning.
func visible(text string) string {
	var shown strings.Builder
	for _, r := range text {
		switch {
		case r == '\n':
			shown.WriteString(`\n`)
		case unicode.IsControl(r) || web.Hidden(r):
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&shown, `\u%04x`, unit)
			}
		default:
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

// say prints one line, of which agents may have written some.
func say(format string, args ...any) { fmt.Println(visible(fmt.Sprintf(format, args...))) }
