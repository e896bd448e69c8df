package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/mattn/go-isatty"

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

// printTable prints rows in columns, with a dash for each empty cell.
func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(visible(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// atTerminal reports whether a person can be asked.
func atTerminal() bool { return isatty.IsTerminal(os.Stdin.Fd()) && isatty.IsTerminal(os.Stderr.Fd()) }

// confirm asks the person at the terminal, and takes anything but yes for no.
func confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(os.Stderr, "%s [y/N] ", visible(question))
	answers := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
		return false
	}
}
