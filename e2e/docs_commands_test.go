package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	helpCommands = regexp.MustCompile(`(?s)\nCOMMANDS:\n(.*?)\n\n`)
	helpCommand  = regexp.MustCompile(`(?m)^   ([a-z-]+)`)
	helpFlag     = regexp.MustCompile(`(?m)^   (--[a-z-]+)`)
	settingName  = regexp.MustCompile(`TWOKEY_[A-Z_]*[A-Z]\b`)

	// commandLine finds a program where a shell would start one, and its words up to an operator or a comment.
	commandLine = regexp.MustCompile(`(?m)(?:^|[(|;&]) *(?:\w+=\S* |sudo (?:-u \w+ )?|docker compose exec (?:-T )?\w+ )*` +
		`(twokey(?:-server|-worker)?) ([^|;&#<>)\n]*)`)
	quotedWords = regexp.MustCompile(`"[^"]*"|'[^']*'`)
	flagName    = regexp.MustCompile(`--[a-z][a-z-]*`)
)

// helpPages holds what --help prints, by command, as in "twokey user add".
type helpPages map[string]string

func (h helpPages) read(r *rig, command, program string, words ...string) {
	r.t.Helper()
	h[command] = r.runProgram(program, append(words, "--help")...).prints(r.t, 0, "(?s:.+)") + "\n\n"
	for _, sub := range h.subcommands(command) {
		if sub != "help" && command != "twokey-server" && command != "twokey-worker" {
			h.read(r, command+" "+sub, program, append(words, sub)...)
		}
	}
}

func (h helpPages) subcommands(command string) []string {
	return captures(helpCommand, strings.Join(captures(helpCommands, h[command]), ""))
}

func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// fault says what a command line names that does not exist, or nothing.
func (h helpPages) fault(command, rest string) string {
	words := strings.Fields(rest)
	for i := 0; i < len(words) && len(h.subcommands(command)) > 0; i++ {
		switch word := words[i]; {
		case strings.HasPrefix(word, "--") && !strings.Contains(word, "="):
			i++ // Its value.
		case word[0] < 'a' || word[0] > 'z': // A placeholder.
		case slices.Contains(h.subcommands(command), word):
			command += " " + word
		default:
			return command + " has no command " + word
		}
	}
	for _, flag := range flagName.FindAllString(rest, -1) {
		if !slices.Contains(captures(helpFlag, h[command]), flag) {
			return command + " has no flag " + flag
		}
	}
	return ""
}

// commandLines returns the program and the words of each of Twokey's command lines in shell blocks and code spans.
func (p docPage) commandLines() (lines [][]string) {
	code := captures(docSpan, p.prose)
	for _, block := range p.blocks {
		if block.language == "sh" {
			code = append(code, block.code)
		}
	}
	for _, text := range code {
		text = strings.NewReplacer("\\\n", " ", `\|`, "/").Replace(text)
		lines = append(lines, commandLine.FindAllStringSubmatch(quotedWords.ReplaceAllString(text, "TEXT"), -1)...)
	}
	return lines
}

func TestTheDocsAndTheProgramsAgreeOnCommandsAndSettings(t *testing.T) {
	t.Parallel()
	help, r := helpPages{}, embedded(t)
	for name, program := range map[string]string{"twokey": "twokey", "twokey-server": "server", "twokey-worker": "worker"} {
		help.read(r, name, program)
	}
	wrong := docPage{prose: "`twokey usr add`, `twokey --config a user ad`, `A=1 twokey-server --dmeo`, `K=$(twokey init [--role R])`"}
	if faults := slices.DeleteFunc(wrong.commandLines(), func(line []string) bool { return help.fault(line[1], line[2]) == "" }); len(faults) != 4 {
		t.Fatalf("of four wrong command lines, only %q are caught", faults)
	}

	settings := settingName.FindAllString(strings.Join(slices.Collect(maps.Values(help)), ""), -1)
	known := slices.Clone(settings)
	for _, path := range matching(t, "../examples/agents/*.*", "../internal/testenv/*.go") {
		known = append(known, settingName.FindAllString(textOf(t, path), -1)...)
	}
	var documented []string
	for _, page := range manual(t) {
		for _, line := range page.commandLines() {
			if fault := help.fault(line[1], line[2]); fault != "" {
				t.Errorf("%s says `%s %s`, but %s", page.path, line[1], line[2], fault)
			}
		}
		for _, name := range settingName.FindAllString(page.text, -1) {
			if documented = append(documented, name); !slices.Contains(known, name) {
				t.Errorf("%s names %s, which is in no program's --help, and which no example or test reads", page.path, name)
			}
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(settings))) {
		if !slices.Contains(documented, name) {
			t.Errorf("no page names the setting %s; add it to docs/operations.md", name)
		}
	}
}
