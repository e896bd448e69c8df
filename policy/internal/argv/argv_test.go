package argv_test

import (
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
	"pgregory.net/rapid"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/argv"
)

var plainCommands = map[string][]string{
	"  cat \t notes.txt ":          {"cat", "notes.txt"},
	`cat 'my notes' "a b" c\ d`:    {"cat", "my notes", "a b", "c d"},
	`c'a't "no"te\s`:               {"cat", "notes"},
	`echo '' ""`:                   {"echo", "", ""},
	`echo '$HOME | *; ~ #' "*{a}"`: {"echo", "$HOME | *; ~ #", "*{a}"},
	`echo "\$x \" \\ \n" \* \~`:    {"echo", `$x " \ \n`, "*", "~"},
	`echo 'it'\''s' '\' é`:         {"echo", "it's", `\`, "é"},
	"git show HEAD~1 a#b x=y":      {"git", "show", "HEAD~1", "a#b", "x=y"},
}

var shellCommands = map[string][]string{
	"pipes":           {"cat a | wc", "cat a |& wc"},
	"command lists":   {"ls; ls", "ls;", "ls &", "ls && ls", "ls || ls"},
	"redirects":       {"echo a > b", "echo a>>b", "cat < a", "ls 2>&1", "cat <<EOF", "cat <<< a", "> a"},
	"substitutions":   {"echo $(date)", "echo `date`", `echo "$(date)"`, "cat <(ls)", "echo $((1+1))"},
	"variables":       {"echo $HOME", `echo "${HOME}"`, "echo $?", `echo $'\x41'`, `echo $"a"`},
	"globs":           {"cat *", "cat .en?", "cat .[e]nv", "cat @(a)", `cat "a"*`},
	"braces":          {"cat {a,b}", "echo a{1..3}"},
	"tildes":          {"cat ~/.ssh/id_rsa", "ls ~root", "echo a=~"},
	"assignments":     {"A=b ls", "A=b", "export A=b"},
	"comments":        {"ls # all", "# ls"},
	"newlines":        {"ls\nls", "ls\n", "echo 'a\nb'", "ls \\\n-l", "ls\r"},
	"open quotes":     {"echo 'a", `echo "a`, "echo `a"},
	"backslashes":     {`echo a\`},
	"subshells":       {"(ls)", "{ ls; }", "! ls", "time ls", "if ls; then ls; fi", "f() { ls; }"},
	"control":         {"echo a\x00b", "echo '\x1b[2J'", "echo \u202eabc", "echo \xff"},
	"empty":           {"", " \t"},
	"longer than":     {strings.Repeat("$(", 1<<20)},
	"not one plain c": {"echo )", "ls |", strings.Repeat("(", argv.MaxLength), strings.Repeat("$(", argv.MaxLength/2)},
}

func TestSplitRemovesQuotes(t *testing.T) {
	t.Parallel()
	for text, want := range plainCommands {
		words, err := argv.Split(text)
		testenv.Must(t, err)
		testenv.Equal(t, words, want)
	}
}

func TestSplitRefusesEachFeatureOfAShellByName(t *testing.T) {
	t.Parallel()
	for name, texts := range shellCommands {
		for _, text := range texts {
			if words, err := argv.Split(text); words != nil || err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%.40q: want a refusal of %s, got %q, %v", text, name, words, err)
			}
		}
	}
}

func TestAnyWordsSurviveJoinAndSplit(t *testing.T) {
	t.Parallel()
	word := rapid.StringOfN(rapid.OneOf(rapid.RuneFrom([]rune(punctuation)), rapid.Rune().Filter(func(r rune) bool { return !calls.Hidden(r) })), 0, 12, -1)
	rapid.Check(t, func(t *rapid.T) {
		words := append([]string{"echo"}, rapid.SliceOfN(word, 0, 6).Draw(t, "words")...)
		if again, err := argv.Split(argv.Join(words)); err != nil || !slices.Equal(again, words) {
			t.Fatalf("%s came back as %q, %v", argv.Join(words), again, err)
		}
	})
}

const punctuation = "ab \t'\"\\$`*?[]{},~#=:;&|<>()!-./"

// agreesWithAShell demands that whatever Split accepts has the words that a shell's expansion would give it.
func agreesWithAShell(t interface{ Fatalf(string, ...any) }, text string) {
	words, err := argv.Split(text)
	if err != nil {
		return
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil || len(file.Stmts) != 1 {
		t.Fatalf("%q is not one command: %v", text, err)
	}
	shell := &expand.Config{Env: expand.FuncEnviron(func(name string) string { return map[bool]string{true: "expanded"}[name != "IFS"] })}
	if want, err := expand.Fields(shell, file.Stmts[0].Cmd.(*syntax.CallExpr).Args...); err != nil || !slices.Equal(words, want) {
		t.Fatalf("%q gave %q, and a shell gives %q, %v", text, words, want, err)
	}
}

func TestAcceptedTextMeansWhatItWouldToAShell(t *testing.T) {
	t.Parallel()
	piece := rapid.StringOfN(rapid.RuneFrom([]rune(punctuation)), 0, 3, -1)
	rapid.Check(t, func(t *rapid.T) {
		text := "echo "
		for range rapid.IntRange(1, 4).Draw(t, "pieces") {
			quote := rapid.SampledFrom([]string{"", "'", `"`}).Draw(t, "quote")
			text += quote + piece.Draw(t, "piece") + quote
		}
		agreesWithAShell(t, text)
	})
}

func FuzzSplit(f *testing.F) {
	for text := range plainCommands {
		f.Add(text)
	}
	for _, texts := range shellCommands {
		f.Add(texts[0][:min(len(texts[0]), 40)])
	}
	f.Add("head -qn5 --bytes=3 a -- b")
	f.Fuzz(func(t *testing.T, text string) {
		agreesWithAShell(t, text)
		words, _ := argv.Split(text)
		if grammar, found := argv.Find(argv.Shipped(), words); found {
			paths, _ := grammar.Match(words)
			for _, path := range paths {
				if !slices.Contains(words[1:], path) || strings.HasPrefix(path, "-") || strings.Contains("/"+path+"/", "/../") {
					t.Fatalf("%q names the path %q", text, path)
				}
			}
		}
	})
}
