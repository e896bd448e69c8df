package policy_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

const commandsPolicy = `version: 1
profiles: {support: {tools: [run_shell]}}
sandbox: {timeout: 10s}
commands:
  block: ['^echo secret', '\.pem\b']
  allow:
    - cat
    - ls
    - wc
    - head
    - echo
    - date
    - git status
    - {command: git, flags: [--version]}
    - command: grep
      flags: [-i, -n]
      options: {-f: path, --file: path, -m: count, --label: literal}
      operands: [literal, path*]
    - {command: cp, operands: [path+, path]}
    - {command: find, flags: [-e, -x, -c], options: {-name: literal}, operands: [path?]}
`

func TestCommandIsPlannedAsWrittenWithItsPaths(t *testing.T) {
	t.Parallel()
	p := load(t, commandsPolicy)
	for command, paths := range map[string]string{
		"cat notes.txt /work/a//b ./-n": "/work/notes.txt /work/a/b /work/-n",
		"ls":                            "",
		"ls -la . docs/":                "/work /work/docs",
		"wc a -l":                       "/work/a",
		"head -n5 a":                    "/work/a",
		"head -qn 5 a":                  "/work/a",
		"head --lines=5 --bytes 9 a":    "/work/a",
		"head -5 -- a":                  "/work/a",
		"echo -n - /etc/passwd":         "",
		"date":                          "",
		"git status":                    "",
		"git --version":                 "",
		"grep -if p --file=q -fr x a b": "/work/p /work/q /work/r /work/a /work/b",
		"grep --label=-x -- -v":         "",
		"cp a b c":                      "/work/a /work/b /work/c",
		"find docs -name x -e":          "/work/docs",
	} {
		assessment, err := (&inspector{}).assess(t, p, "run_shell", "command", command)
		testenv.Must(t, err)
		call := assessment.Facts.Call
		testenv.Equal(t, call.Command.Argv, strings.Fields(command))
		testenv.Equal(t, call.Command.Paths, strings.Fields(paths))
		testenv.Equal(t, assessment.Facts.Summary, "Run "+command)
		testenv.Equal(t, call.TimeoutMillis, 15_000)
	}
}

func TestRefusedCommandSaysWhyAndGoesNoFurther(t *testing.T) {
	t.Parallel()
	p := load(t, commandsPolicy)
	for command, reason := range map[string]string{
		"cat a | wc":                 "pipes",
		"rm a":                       "cat, ls, wc, head, echo, date, git status, git, grep",
		"/work/cat a":                "no folder before it",
		"./cat a":                    "not allowed",
		"CAT a":                      "not allowed",
		"'git status'":               "not allowed",
		"git push":                   `"push" is one too many`,
		"git status --version":       "takes no arguments",
		"date -s tomorrow":           "takes no arguments",
		"date --":                    "takes no arguments",
		"ls -laR":                    `"-R" is not allowed. What is allowed: ls [-l] [-a]`,
		"ls -L":                      "not allowed",
		"ls --all=yes":               "takes no value",
		"wc --files0-from=a":         "not allowed",
		"head --line=5 a":            `"--line" is not allowed`,
		"head -NUM a":                "not allowed",
		"head a -n":                  "needs a value",
		"head -n five a":             "not a count",
		"head -n -5 a":               "not a count",
		"cat -5 a":                   "not allowed",
		"cat":                        "operand is missing",
		"cat -":                      "no standard input",
		"cat -- -n":                  "put ./ before it",
		"cat ''":                     "empty",
		"cat link/../b":              "has .. in it",
		"cat /etc/passwd":            "outside the workspace",
		"cat '~/.ssh/id_rsa'":        "no home folder",
		"cat a sub/.ENV":             "denies",
		"grep -f/etc/passwd x":       "outside the workspace",
		"grep --file=.env x":         "denies",
		"grep -f=.env x":             "without =",
		"grep --label --recursive x": "looks like an option",
		"cp a":                       "operand is missing",
		"find . -exec":               `"-exec" is not allowed`,
		"find a b":                   "one too many",
		`e'ch'o   "sec"r\et`:         "blocks",
		`cat key.p''em`:              "blocks",
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			world := &inspector{}
			_, err := world.assess(t, p, "run_shell", "command", command)
			refused(t, err, api.CodePolicyViolation, reason)
			testenv.Equal(t, world.calls, 0)
		})
	}
}

func TestRulesSeeACommandInOneSpelling(t *testing.T) {
	t.Parallel()
	p := load(t, commandsPolicy+rules(`name: exact
    tools: [run_shell]
    decision: allow
    when: args.command == "cat 'my notes'" && vars.argv == ["cat", "my notes"] && vars.paths == ["/work/my notes"]`))
	for command, want := range map[string]policy.Decision{`c\at   "my "notes`: policy.Allow, "cat my notes": policy.Ask} {
		assessment, err := (&inspector{}).assess(t, p, "run_shell", "command", command)
		testenv.Must(t, err)
		testenv.Equal(t, decide(t, assessment, policy.Usage{}).Decision, want)
	}
}

func TestShellToolTellsTheModelWhatIsAllowed(t *testing.T) {
	t.Parallel()
	tools := load(t, commandsPolicy).Tools("support", api.Narrowing{})
	testenv.Contains(t, tools[0].Description, "no shell", "\ngit status\n", "[-m COUNT] LITERAL [PATH...]", "cp PATH... PATH")
}

func TestBadCommandDeclarationIsAProblemOnItsLine(t *testing.T) {
	t.Parallel()
	for entry, cause := range map[string]string{
		"cat":                                 "listed twice",
		"/bin/ls":                             "bare name",
		"ls -l":                               "declare options apart",
		"time":                                "word of the shell",
		"[ls]":                                "must be a single value",
		"{flags: [-a]}":                       "command: is required",
		"{command: a, flag: [-a]}":            `did you mean "flags"?`,
		"{command: a, flags: [all]}":          "with its dashes",
		"{command: a, options: {n: count}}":   "with its dashes",
		"{command: a, options: {-n: number}}": "path, count, literal",
		"{command: a, flags: [-n], options: {-n: count}}": "also in flags",
		"{command: a, operands: [file]}":                  "path, count or literal",
		"{command: a, operands: [path*, literal?]}":       "can follow a repeated one",
		"ls\n  block: ['*.pem']":                          "regular expression",
		"ls\n  block: ['a*']":                             "every command",
	} {
		faultAt(t, "version: 1\ncommands:\n  allow:\n    - cat\n    - "+entry+"\n", 5+strings.Count(entry, "\n"), cause)
	}
	faultAt(t, "version: 1\ncommands:\n", 2, "allow: is required")
}
