package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/twokey/twokey/policy/internal/argv"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

var (
	commandPattern = regexp.MustCompile(`^\w[\w.+-]*( +\w[\w.+:-]*)*$`)
	optionPattern  = regexp.MustCompile(`^--?[A-Za-z0-9][\w.-]*$`)
	operandPattern = regexp.MustCompile(`^(path|count|literal)([?*+]?)$`)
)

// loadGrammar reads one entry of `allow`. A name alone has its shipped grammar, or else takes no arguments.
func loadGrammar(f field) argv.Grammar {
	if f.node.Kind != yamltree.Mapping {
		name := commandName(f)
		if shipped, found := argv.Find(argv.Shipped(), name); found && len(name) == len(shipped.Name) {
			return shipped
		}
		return argv.Grammar{Name: name}
	}
	f.only("command", "flags", "options", "operands")
	g := argv.Grammar{Name: commandName(f.get("command").required()), Options: map[string]argv.Kind{}, Operands: loadOperands(f.get("operands"))}
	for _, item := range f.get("flags").items() {
		g.Flags = append(g.Flags, item.matching(optionPattern, "a flag with its dashes, such as -s or --short"))
	}
	kinds := []string{string(argv.Path), string(argv.Count), string(argv.Literal)}
	for _, name := range f.get("options").keys() {
		option := f.get("options").get(name)
		if !optionPattern.MatchString(name) || name == argv.NumberFlag {
			option.fail("this name is not valid: use an option with its dashes, such as -n or --lines")
		}
		if slices.Contains(g.Flags, name) {
			option.fail("is also in flags, which take no value")
		}
		if i := option.oneOf(kinds...); i >= 0 {
			g.Options[name] = argv.Kind(kinds[i])
		}
	}
	return g
}

func commandName(f field) []string {
	text, ok := f.scalar()
	if !ok {
		return nil
	}
	name, err := argv.Split(text)
	if !commandPattern.MatchString(text) {
		f.fail("%q is not valid: use a program's bare name and any subcommands, such as git status, and declare options apart", text)
	} else if err != nil {
		f.fail("%q is a word of the shell, and there is no shell", text)
	}
	return name
}

func loadOperands(f field) []argv.Operand {
	var operands []argv.Operand
	for _, item := range f.items() {
		match := operandPattern.FindStringSubmatch(item.matching(operandPattern,
			"path, count or literal, and after it ? for optional, * for any number or + for one or more"))
		if match == nil {
			continue
		}
		mark := match[2]
		if mark != "" && slices.ContainsFunc(operands, func(earlier argv.Operand) bool { return earlier.Repeated }) {
			item.fail("only single, required operands can follow a repeated one")
		}
		operands = append(operands, argv.Operand{Kind: argv.Kind(match[1]), Optional: mark == "?" || mark == "*", Repeated: strings.ContainsAny(mark, "*+")})
	}
	return operands
}
