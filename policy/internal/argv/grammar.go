package argv

import (
	"maps"
	"slices"
	"strings"
)

// Kind is what a value means to the program.
type Kind string

// The kinds of value.
const (
	Path    Kind = "path"
	Count   Kind = "count"
	Literal Kind = "literal"
)

// NumberFlag is the flag that stands for a dash and digits, as in `head -5`.
const NumberFlag = "-NUM"

// Operand is one place among a command's operands.
type Operand struct {
	Kind               Kind
	Optional, Repeated bool
}

// Grammar is all that one command may be given.
type Grammar struct {
	// Name is the executable, and then any subcommands.
	Name []string
	// Flags take no value, and Options take one. Both are spelt with their dashes.
	Flags    []string
	Options  map[string]Kind
	Operands []Operand
}

// Find returns the grammar with the longest name that the words start with.
func Find(grammars []Grammar, words []string) (best Grammar, found bool) {
	for _, g := range grammars {
		if len(g.Name) > len(best.Name) && len(g.Name) <= len(words) && slices.Equal(g.Name, words[:len(g.Name)]) {
			best, found = g, true
		}
	}
	return best, found
}

// Usage writes the grammar as a manual would: head [-q] [-n COUNT] PATH...
func (g Grammar) Usage() string {
	parts := slices.Clone(g.Name)
	for _, flag := range g.Flags {
		parts = append(parts, "["+flag+"]")
	}
	for _, name := range slices.Sorted(maps.Keys(g.Options)) {
		parts = append(parts, "["+name+" "+strings.ToUpper(string(g.Options[name]))+"]")
	}
	for _, operand := range g.Operands {
		part := strings.ToUpper(string(operand.Kind))
		if operand.Repeated {
			part += "..."
		}
		if operand.Optional {
			part = "[" + part + "]"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

// Shipped returns the grammars that need no declaring. None has an option that
// recurses, follows links, writes, or reads the names of files from elsewhere.
func Shipped() []Grammar {
	files := []Operand{{Kind: Path, Repeated: true}}
	return []Grammar{
		{Name: []string{"cat"}, Flags: strings.Fields("-n -b -s -A --number"), Operands: files},
		{
			Name: []string{"ls"}, Flags: strings.Fields("-l -a -A -h -d -F -p -r -S -t -1 --all"),
			Operands: []Operand{{Kind: Path, Optional: true, Repeated: true}},
		},
		{Name: []string{"wc"}, Flags: strings.Fields("-l -w -c -m -L --lines --words --bytes --chars"), Operands: files},
		{
			Name: []string{"head"}, Flags: []string{NumberFlag, "-q", "-v"}, Operands: files,
			Options: map[string]Kind{"-n": Count, "--lines": Count, "-c": Count, "--bytes": Count},
		},
		{Name: []string{"echo"}, Flags: []string{"-n"}, Operands: []Operand{{Kind: Literal, Optional: true, Repeated: true}}},
		{Name: []string{"date"}},
	}
}
