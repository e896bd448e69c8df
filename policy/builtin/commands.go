package builtin

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/argv"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// sandboxGrace lets the sandbox end a command at its time-out, and report it, before the call is given up.
const sandboxGrace = 5 * time.Second

// commands is what run_shell may run.
type commands struct {
	allow  []argv.Grammar
	block  []*regexp.Regexp
	limits calls.SandboxLimits
}

// LoadCommands reads the `commands` and `sandbox` sections.
func LoadCommands(f, sandbox yamltree.Field) []Tool {
	limits := loadSandbox(sandbox)
	if !f.Present() {
		return nil
	}
	f.Only("allow", "block")
	c := &commands{limits: limits}
	for _, item := range f.Get("allow").Required().SomeItems() {
		grammar := loadGrammar(item)
		if grammar.Name != nil && slices.ContainsFunc(c.allow, func(other argv.Grammar) bool { return slices.Equal(other.Name, grammar.Name) }) {
			item.Fail("%s is listed twice", argv.Join(grammar.Name))
		}
		c.allow = append(c.allow, grammar)
	}
	for _, item := range f.Get("block").Items() {
		source, ok := item.Scalar()
		pattern, err := regexp.Compile(source)
		if err != nil {
			item.Fail("must be a regular expression: %v", err)
		} else if ok && pattern.MatchString("") {
			item.Fail("%q matches empty text, so it would block every command", source)
		}
		c.block = append(c.block, pattern)
	}
	return []Tool{{
		Name: calls.CommandTool, Description: c.describe(), Effect: calls.EffectWrite, Vars: []string{"argv", "paths"}, Plan: c.plan,
		Schema: objectSchema(`"command": {"type": "string", "description": "One command and its arguments, on one line."}`, `"command"`),
	}}
}

func (c *commands) describe() string {
	lines := []string{"Run one command in your workspace, /work, in a sandbox with no network. There is no shell: quotes work, " +
		"but pipes, redirects, ;, &&, variables, substitutions and globs are refused. Only these commands and options are allowed:"}
	for _, grammar := range c.allow {
		lines = append(lines, grammar.Usage())
	}
	return strings.Join(lines, "\n")
}

// plan never rewrites a word, so what runs is what the agent wrote and what the grammar read.
func (c *commands) plan(arguments map[string]string, workspace calls.Workspace) (*Plan, error) {
	words, err := argv.Split(arguments["command"])
	if err != nil {
		return nil, calls.Violationf("The command cannot run: %v.", err)
	}
	paths, err := c.admit(words)
	if err != nil {
		return nil, err
	}
	for i, written := range paths {
		if paths[i], err = workspace.Resolve(written); err != nil {
			return nil, err
		}
	}
	text := argv.Join(words)
	return &Plan{
		Call: calls.Call{
			Command:       &calls.Command{Workspace: workspace, Argv: words, Paths: paths, Limits: c.limits},
			TimeoutMillis: (c.limits.Timeout() + sandboxGrace).Milliseconds(),
		},
		Arguments: map[string]string{"command": text},
		Vars:      map[string]jsontext.Value{"argv": canon.Marshal(words), "paths": canon.Marshal(paths)},
		Summary:   func(jsontext.Value) string { return "Run " + text },
	}, nil
}

// admit holds the words against both lists, and returns the paths among them.
func (c *commands) admit(words []string) ([]string, error) {
	unquoted := strings.Join(words, " ")
	if slices.ContainsFunc(c.block, func(pattern *regexp.Regexp) bool { return pattern.MatchString(unquoted) }) {
		return nil, calls.Violationf("Policy blocks this command. Do not try another spelling: go on without it, or ask the user.")
	}
	grammar, found := argv.Find(c.allow, words)
	if !found {
		allowed := make([]string, len(c.allow))
		for i, g := range c.allow {
			allowed[i] = argv.Join(g.Name)
		}
		return nil, calls.Violationf("This command is not allowed. Start with exactly one of these, with no folder before it: %s.", strings.Join(allowed, ", "))
	}
	paths, err := grammar.Match(words)
	if err != nil {
		return nil, calls.Violationf("The command cannot run: %v. What is allowed: %s", err, grammar.Usage())
	}
	return paths, nil
}

func loadSandbox(f yamltree.Field) calls.SandboxLimits {
	f.Only("timeout", "memory", "processes", "output", "file_size", "tmp_size")
	return calls.SandboxLimits{
		TimeoutMillis: f.Get("timeout").Duration(calls.DefaultTimeout, calls.MaxTimeout).Milliseconds(),
		MemoryBytes:   f.Get("memory").Size(1<<30, 1<<40),
		Processes:     f.Get("processes").Count(64, 32768),
		OutputBytes:   f.Get("output").Size(256<<10, 1<<20),
		FileBytes:     f.Get("file_size").Size(1<<30, 1<<40),
		TmpBytes:      f.Get("tmp_size").Size(256<<20, 1<<40),
	}
}

var (
	commandPattern = regexp.MustCompile(`^\w[\w.+-]*( +\w[\w.+:-]*)*$`)
	optionPattern  = regexp.MustCompile(`^--?[A-Za-z0-9][\w.-]*$`)
	operandPattern = regexp.MustCompile(`^(path|count|literal)([?*+]?)$`)
)

// loadGrammar reads one entry of `allow`. A name alone has its shipped grammar, or else takes no arguments.
func loadGrammar(f yamltree.Field) argv.Grammar {
	if f.Node.Kind != yamltree.Mapping {
		name := commandName(f)
		if shipped, found := argv.Find(argv.Shipped(), name); found && len(name) == len(shipped.Name) {
			return shipped
		}
		return argv.Grammar{Name: name}
	}
	f.Only("command", "flags", "options", "operands")
	g := argv.Grammar{Name: commandName(f.Get("command").Required()), Options: map[string]argv.Kind{}, Operands: loadOperands(f.Get("operands"))}
	for _, item := range f.Get("flags").Items() {
		g.Flags = append(g.Flags, item.Satisfying(optionPattern.MatchString, "a flag with its dashes, such as -s or --short"))
	}
	for _, name := range f.Get("options").Keys() {
		option := f.Get("options").Get(name)
		if !optionPattern.MatchString(name) || name == argv.NumberFlag {
			option.Fail("this name is not valid: use an option with its dashes, such as -n or --lines")
		}
		if slices.Contains(g.Flags, name) {
			option.Fail("is also in flags, which take no value")
		}
		g.Options[name] = argv.Kind(option.OneOf(string(argv.Path), string(argv.Count), string(argv.Literal)))
	}
	return g
}

func commandName(f yamltree.Field) []string {
	text, ok := f.Scalar()
	if !ok {
		return nil
	}
	name, err := argv.Split(text)
	if !commandPattern.MatchString(text) {
		f.Fail("%q is not valid: use a program's bare name and any subcommands, such as git status, and declare options apart", text)
	} else if err != nil {
		f.Fail("%q is a word of the shell, and there is no shell", text)
	}
	return name
}

func loadOperands(f yamltree.Field) []argv.Operand {
	var operands []argv.Operand
	for _, item := range f.Items() {
		match := operandPattern.FindStringSubmatch(item.Satisfying(operandPattern.MatchString,
			"path, count or literal, and after it ? for optional, * for any number or + for one or more"))
		if match == nil {
			continue
		}
		mark := match[2]
		if mark != "" && slices.ContainsFunc(operands, func(earlier argv.Operand) bool { return earlier.Repeated }) {
			item.Fail("only single, required operands can follow a repeated one")
		}
		operands = append(operands, argv.Operand{Kind: argv.Kind(match[1]), Optional: mark == "?" || mark == "*", Repeated: strings.ContainsAny(mark, "*+")})
	}
	return operands
}
