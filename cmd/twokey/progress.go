package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
)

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
