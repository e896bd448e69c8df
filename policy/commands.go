package policy

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/internal/argv"
)

// sandboxGrace lets the sandbox end a command at its time-out, and report it, before the call is given up.
const sandboxGrace = 5 * time.Second

// Command is a call of run_shell.
type Command struct {
	Workspace Workspace `json:"workspace"`
	// Argv is exactly what runs, in WorkDir.
	Argv []string `json:"argv"`
	// Paths holds the operands that name files, each clean and in WorkDir.
	Paths  []string      `json:"paths"`
	Limits SandboxLimits `json:"limits"`
}

// commands is what run_shell may run.
type commands struct {
	allow  []argv.Grammar
	block  []*regexp.Regexp
	limits SandboxLimits
}

// loadCommands reads the `commands` section.
func loadCommands(f field, limits SandboxLimits) []builtin {
	if !f.present() {
		return nil
	}
	f.only("allow", "block")
	c := &commands{limits: limits}
	for _, item := range f.get("allow").required().someItems() {
		grammar := loadGrammar(item)
		if grammar.Name != nil && slices.ContainsFunc(c.allow, func(other argv.Grammar) bool { return slices.Equal(other.Name, grammar.Name) }) {
			item.fail("%s is listed twice", argv.Join(grammar.Name))
		}
		c.allow = append(c.allow, grammar)
	}
	for _, item := range f.get("block").items() {
		source, ok := item.scalar()
		pattern, err := regexp.Compile(source)
		if err != nil {
			item.fail("must be a regular expression: %v", err)
		} else if ok && pattern.MatchString("") {
			item.fail("%q matches empty text, so it would block every command", source)
		}
		c.block = append(c.block, pattern)
	}
	return []builtin{{
		name: CommandTool, description: c.describe(), effect: effectWrite, vars: []string{"argv", "paths"}, plan: c.plan,
		schema: objectSchema(`"command": {"type": "string", "description": "One command and its arguments, on one line."}`, `"command"`),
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
func (c *commands) plan(arguments map[string]string, workspace Workspace) (*plan, error) {
	words, err := argv.Split(arguments["command"])
	if err != nil {
		return nil, violation("The command cannot run: %v.", err)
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
	return &plan{
		call: Call{
			Command:       &Command{Workspace: workspace, Argv: words, Paths: paths, Limits: c.limits},
			TimeoutMillis: (c.limits.Timeout() + sandboxGrace).Milliseconds(),
		},
		arguments: map[string]string{"command": text},
		vars:      map[string]jsontext.Value{"argv": canon.Marshal(words), "paths": canon.Marshal(paths)},
		summary:   func(jsontext.Value) string { return "Run " + text },
	}, nil
}

// admit holds the words against both lists, and returns the paths among them.
func (c *commands) admit(words []string) ([]string, error) {
	unquoted := strings.Join(words, " ")
	if slices.ContainsFunc(c.block, func(pattern *regexp.Regexp) bool { return pattern.MatchString(unquoted) }) {
		return nil, violation("Policy blocks this command. Do not try another spelling: go on without it, or ask the user.")
	}
	grammar, found := argv.Find(c.allow, words)
	if !found {
		allowed := make([]string, len(c.allow))
		for i, g := range c.allow {
			allowed[i] = argv.Join(g.Name)
		}
		return nil, violation("This command is not allowed. Start with exactly one of these, with no folder before it: %s.", strings.Join(allowed, ", "))
	}
	paths, err := grammar.Match(words)
	if err != nil {
		return nil, violation("The command cannot run: %v. What is allowed: %s", err, grammar.Usage())
	}
	return paths, nil
}
