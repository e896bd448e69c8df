package argv

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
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

var countPattern = regexp.MustCompile(`^[0-9]{1,18}$`)

// matcher reads one command's words from left to right, as getopt_long does.
type matcher struct {
	Grammar
	rest, paths []string
}

// Match holds words that start with the grammar's name against it, and returns the paths among them as they were written.
func (g Grammar) Match(words []string) ([]string, error) {
	m := &matcher{Grammar: g, rest: words[len(g.Name):]}
	if len(m.rest) > 0 && len(g.Flags)+len(g.Options)+len(g.Operands) == 0 {
		return nil, errors.New("it takes no arguments")
	}
	var operands []string
	for len(m.rest) > 0 {
		switch word := m.next(); {
		case word == "--":
			operands, m.rest = append(operands, m.rest...), nil
		case word == "-" || !strings.HasPrefix(word, "-"):
			operands = append(operands, word)
		default:
			if err := m.option(word); err != nil {
				return nil, err
			}
		}
	}
	if err := m.operands(operands); err != nil {
		return nil, err
	}
	return m.paths, nil
}

func (m *matcher) next() (word string) {
	word, m.rest = m.rest[0], m.rest[1:]
	return word
}

func (m *matcher) option(word string) error {
	name, value, attached := strings.Cut(word, "=")
	kind, takesValue := m.Options[name]
	switch {
	case countPattern.MatchString(word[1:]) && slices.Contains(m.Flags, NumberFlag):
		return nil
	case word != NumberFlag && slices.Contains(m.Flags, word):
		return nil
	case takesValue && !attached:
		return m.nextValue(name, kind)
	case takesValue && isLong(name):
		return m.value(kind, value)
	case attached && slices.Contains(m.Flags, name):
		return fmt.Errorf("the option %s takes no value", name)
	case strings.HasPrefix(word, "--") || !m.clusters():
		return fmt.Errorf("the option %q is not allowed", name)
	}
	return m.cluster(word)
}

func isLong(name string) bool { return len(name) > len("-x") }

// clusters is false for a program with options such as -name, where letters that are each allowed could spell one that is not.
func (m *matcher) clusters() bool {
	return !slices.ContainsFunc(slices.AppendSeq(slices.Clone(m.Flags), maps.Keys(m.Options)), func(name string) bool {
		return isLong(name) && name != NumberFlag && !strings.HasPrefix(name, "--")
	})
}

// cluster reads short options that share a dash, as in -la or -qn5.
func (m *matcher) cluster(word string) error {
	letters := word[1:]
	for i, letter := range letters {
		name := "-" + string(letter)
		if slices.Contains(m.Flags, name) {
			continue
		}
		kind, takesValue := m.Options[name]
		if !takesValue {
			return fmt.Errorf("the option %q is not allowed", name)
		}
		switch value := letters[i+1:]; {
		case value == "":
			return m.nextValue(name, kind)
		case value[0] == '=':
			// Programs differ on whether the = is part of the value.
			return fmt.Errorf("write the value of %s without =", name)
		default:
			return m.value(kind, value)
		}
	}
	return nil
}

func (m *matcher) nextValue(name string, kind Kind) error {
	switch {
	case len(m.rest) == 0:
		return fmt.Errorf("the option %s needs a value", name)
	case kind == Literal && m.rest[0] != "-" && strings.HasPrefix(m.rest[0], "-"):
		return fmt.Errorf("the value of %s looks like an option: join the two, as in -xVALUE or --name=VALUE", name)
	}
	return m.value(kind, m.next())
}

// operands gives each place one word if it needs one, and the spare words to the first places that take them.
func (m *matcher) operands(words []string) error {
	spare := len(words)
	for _, place := range m.Operands {
		if !place.Optional {
			spare--
		}
	}
	if spare < 0 {
		return errors.New("an operand is missing")
	}
	for _, place := range m.Operands {
		take := 0
		if place.Repeated {
			take = spare
		} else if place.Optional {
			take = min(spare, 1)
		}
		if spare -= take; !place.Optional {
			take++
		}
		for _, word := range words[:take] {
			if err := m.value(place.Kind, word); err != nil {
				return err
			}
		}
		words = words[take:]
	}
	if len(words) > 0 {
		return fmt.Errorf("the operand %q is one too many", words[0])
	}
	return nil
}

// value refuses any path that the program, or the kernel, could read otherwise than the jail does.
func (m *matcher) value(kind Kind, word string) error {
	switch {
	case kind == Count && !countPattern.MatchString(word):
		return fmt.Errorf("%q is not a count: use digits only", word)
	case kind != Path:
		return nil
	case word == "-":
		return errors.New("there is no standard input for - to stand for: name a file")
	case strings.HasPrefix(word, "-"):
		return fmt.Errorf("the path %q looks like an option: put ./ before it", word)
	case slices.Contains(strings.Split(word, "/"), ".."):
		return fmt.Errorf("the path %q has .. in it: name a place in the workspace directly", word)
	}
	m.paths = append(m.paths, word)
	return nil
}
