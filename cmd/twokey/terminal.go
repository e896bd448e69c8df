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

// progressBar draws on standard error. It redraws one line on a terminal, and elsewhere writes a line only when the bar grows.
type progressBar struct {
	terminal bool
	// drawn is the last line's bar, and open is true while that line has not been ended.
	drawn string
	open  bool
}

func newProgressBar() *progressBar { return &progressBar{terminal: isatty.IsTerminal(os.Stderr.Fd())} }

// show takes what is counted, and what is being done to it.
func (p *progressBar) show(what string, done, total int64) {
	const width = 20
	total = max(total, done, 1)
	bar := fmt.Sprintf("[%-*s]", width, strings.Repeat("#", int(done*width/total)))
	switch {
	case p.terminal:
		fmt.Fprintf(os.Stderr, "\r\x1b[K%s %d of %d %s", bar, done, total, what)
	case bar != p.drawn:
		fmt.Fprintf(os.Stderr, "%s %d of %d %s\n", bar, done, total, what)
	}
	p.drawn, p.open = bar, p.terminal
}

// showOnTerminal is for commands that scripts run, and that should print nothing else there.
func (p *progressBar) showOnTerminal(what string, done, total int64) {
	if p.terminal {
		p.show(what, done, total)
	}
}

// end leaves the bar as it stands, so that what is printed next has a line of its own.
func (p *progressBar) end() {
	if p.open {
		fmt.Fprintln(os.Stderr)
	}
	p.open = false
}
