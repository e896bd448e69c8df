package policy_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	plain := strings.Replace(testdata(t, "shop.yaml"), "description: Pay money back.", "description: |\n      Zahlt zurück.\n      返金", 1)
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(windows)
		testenv.Must(t, err)
		return text
	}
	want := load(t, plain)
	testenv.Equal(t, want.Tools("support", api.Narrowing{})[1].Description, "Zahlt zurück.\n返金")
	for name, source := range map[string]string{
		"CRLF":                 windows,
		"CR":                   strings.ReplaceAll(plain, "\n", "\r"),
		"a byte order mark":    "\ufeff" + windows,
		"UTF-16LE":             utf16(unicode.LittleEndian),
		"UTF-16BE":             utf16(unicode.BigEndian),
		"no final line break":  strings.TrimSpace(plain),
		"document markers":     "%YAML 1.2\n---\n" + plain + "...\n",
		"a comment, then ---":  "# Ours.\n---\n" + plain + "---\n",
		"tabs before comments": strings.ReplaceAll(plain, "  # ", "\t# "),
		"tabbed comment lines": strings.ReplaceAll(plain, "\nrules:\n", "\n\t# Ours.\nrules:\n\t  # All of them.\n"),
		"tabs on empty lines":  strings.ReplaceAll(plain, "\n\nrules", "\n\t\nrules"),
		"everyday spellings": strings.NewReplacer("version: 1", `version: "1"`, "24h", "1d", "irreversible: true", "irreversible: yes",
			"tokens: false", "tokens: No", "count: 1", `count: "1"`, "amount: 100}", "amount: '100.00'}", "POST", "post").Replace(plain),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := load(t, source)
			testenv.Equal(t, got.Review, want.Review)
			testenv.Equal(t, got.Tools("support", api.Narrowing{}), want.Tools("support", api.Narrowing{}))
			testenv.Equal(t, got.Requirements(), want.Requirements())
			testenv.Equal(t, got.Scopes(), want.Scopes())
		})
	}
}

func TestDurationsTakeDays(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, load(t, "version: 1\nreview: {expires: 1d 12h, run_within: 1h30m, allow_tokens: on}").Review,
		policy.Review{Expires: 36 * time.Hour, RunWithin: 90 * time.Minute, AllowTokens: true})
}

func TestAnUnusableFileSaysWhereAndWhy(t *testing.T) {
	t.Parallel()
	multiplying := "version: 1\nx:\n- &a0 [1, 1]\n"
	for i := range 30 {
		multiplying += fmt.Sprintf("- &a%d [*a%d, *a%d]\n", i+1, i, i)
	}
	for name, c := range map[string]struct {
		source string
		line   int
		cause  string
	}{
		"empty":                 {"", 1, "version: is required"},
		"only comments":         {"# Later.\n\n# Much later.\n", 1, "version: is required"},
		"a list":                {"- version: 1", 1, "must be a mapping"},
		"Latin-1":               {"version: 1\n# zur\xfcck\n", 2, "save the file as UTF-8"},
		"Latin-1 behind a mark": {"\ufeffversion: 1\n# zur\xfcck\n", 2, "save the file as UTF-8"},
		"unmarked UTF-16":       {"v\x00e\x00", 1, "save the file as UTF-8"},
		"two documents":         {"version: 1\n---\nrules: []\n", 3, "a second YAML document"},
		"rules after a gap":     {"version: 1\n---\n---\nrules: []\n", 4, "a second YAML document"},
		"rules twice":           {"version: 1\nrules: []\nrules: []\n", 3, `"rules"`},
		"an open quote":         {"version: 1\nreview:\n  expires: \"1h\n", 3, "quote"},
		"a tab as indentation":  {"version: 1\nreview:\n\texpires: 1h\n", 3, "indented with a tab"},
		"a tab after a dash":    {"version: 1\nrules:\n  -\tname: a\n", 3, "a tab after its dash"},
		"a Markdown fence":      {"```yaml\nversion: 1\n```\n", 1, "Markdown fence"},
		"no-break indentation":  {"version: 1\nreview:\n\u00a0\u00a0expires: 1h\n  run_within: 1h\n", 3, "no-break space"},
		"a tight colon":         {"version: 1\nreview:\n  expires:1h\n  run_within: 1h\n", 3, "a space after its colon"},
		"curly quotes":          {"version: 1\nx: {a: “Bearer ${TOKEN}”}\n", 2, "curly quotes"},
		"a schema's no":         {oneTool("schema: {additionalProperties: no}"), 6, "write true, false and numbers plainly"},
		"a schema's quoted 5":   {oneTool(`schema: {maxProperties: "5"}`), 6, "with no quotes"},
		"a quoted threshold":    {"version: 1\nrules:\n  - {name: a, decision: ask, when: amount > \"100\"}\n", 3, "take the quotes off"},
		"a quoted amount":       {"version: 1\nrules:\n  - {name: a, decision: deny, when: \"'0' == amount\"}\n", 3, "take the quotes off"},
		"an alias of itself":    {"version: 1\nreview: &a {expires: *a}\n", 2, "refers to no anchor"},
		"a merged scalar":       {"version: &a 1\nreview:\n  <<: *a\n", 3, "can only merge a mapping"},
		"aliases that multiply": {multiplying, 20, "too large"},
		"endless nesting":       {"version: 1\nx: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), 2, "nested too deeply"},
		"after long scalars": {
			oneTool("description: |", "  One.", "", "  Two.", "summary: three", "  four", "consequence: \"five", "  six\"", "# Note.", "oops: 1"),
			15, `unknown key "oops"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			faultAt(t, c.source, c.line, c.cause)
		})
	}
}

func TestAnchorsAndMergeKeysAreResolved(t *testing.T) {
	t.Parallel()
	source := `version: 1
profiles: {support: {tools: &both [first, act]}}
tools:
  first: &base
    effects: [read]
    summary: inherited
    consequence: overridden
    http: &call
      method: GET
      url: https://shop.example/first
      headers: &auth {Authorization: "Bearer ${TOKEN}"}
  act:
    consequence: its own
    <<: *base
    http:
      <<: [{method: PUT}, *call]
      url: https://shop.example/act
      headers: {<<: *auth, X-Run: "{{ run }}"}
rules:
  - {name: stop, tools: *both, decision: deny}
`
	assessment := assess(t, source, "{}", nil)
	facts, request := assessment.Facts, assessment.Facts.Call.HTTP
	testenv.Equal(t,
		[]string{facts.Summary, facts.Consequence, request.Method, request.URL.String(), request.Headers["Authorization"].String(), request.Headers["X-Run"].String()},
		[]string{"inherited", "its own", "PUT", "https://shop.example/act", "Bearer ${TOKEN}", "ticket-7"})
	testenv.Equal(t, decide(t, assessment, policy.Usage{}).Decision, policy.Deny)
}

func TestTheReferencesExamplesLoadWithoutWarnings(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/policy.md")
	testenv.Must(t, err)
	examples := regexp.MustCompile("(?s)```yaml\r?\n(version: 1.*?)```").FindAllSubmatch(page, -1)
	if len(examples) == 0 {
		t.Fatal("the page has no complete example")
	}
	for _, example := range examples {
		testenv.Equal(t, load(t, string(example[1])).Warnings, nil)
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{
		testdata(f, "shop.yaml"), "", "version: 1\na: &a [b]\nc: {<<: *a, ? d : !e |\n  f\n}", "- &a\n- *a\n- !!str\n- >-\n",
		oneTool("let: [{a: 'args.x.map(y, y + 1)'}]", "schema: {allOf: [{$ref: '#'}], items: {type: [a]}}") + rules(allowAct),
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, source []byte) {
		p, err := policy.Load(source)
		if err == nil {
			// What loads must also be safe to evaluate.
			for _, tool := range p.Tools("support", api.Narrowing{}) {
				assessment, err := p.Assess(t.Context(), propose(t, tool.Name, `{"order_id":"yen","amount":5}`), orders)
				testenv.Equal(t, assessment == nil, err != nil)
			}
			return
		}
		problems, _ := errors.AsType[policy.Problems](err)
		if len(problems) == 0 || problems[0].Line < 1 {
			t.Fatalf("the error has no line: %v", err)
		}
	})
}
