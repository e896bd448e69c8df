package e2e

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/policytest"
)

const snippetRule = `A yaml block is read by its top-level keys:
  version         a whole policy
  cases           a table of policy tests
  http            keys of one tool
  otherPrograms'  not Twokey's, and skipped
  any others      sections of a policy, to which those of sampleSections that it lacks are added
Both lists are in e2e/docs_policy_test.go.`

// otherPrograms has top-level keys of Prometheus.
var otherPrograms = []string{"groups", "scrape_configs", "rule_files"}

var sampleSections = map[string]string{
	"version": "1",
	"tools": `{
  get_order: {effects: [read], http: {method: GET, url: "https://shop.example/order"}},
  refund_order: {effects: [mutate], amount: args.amount, currency: USD, http: {method: POST, url: "https://shop.example/refunds"}}}`,
	"files":    "{}",
	"commands": "{allow: [ls]}",
	"web":      "{hosts: [go.dev]}",
	"profiles": `{support: {tools: ["*"]}}`,
}

var topLevelKey = regexp.MustCompile(`(?m)^(\w+):`)

// loadSnippet follows snippetRule.
func loadSnippet(code string) error {
	keys := captures(topLevelKey, code)
	switch {
	case slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(otherPrograms, key) }):
		return nil
	case slices.Contains(keys, "cases"):
		_, err := policytest.Load([]byte(code))
		return err
	case slices.Contains(keys, "http"):
		tool := "\n" + code + "effects: [mutate]\namount: args.amount\ncurrency: USD"
		return loadSnippet("tools:\n  sample:" + strings.ReplaceAll(tool, "\n", "\n    ") + "\n")
	case !slices.Contains(keys, "version"):
		for _, section := range slices.Sorted(maps.Keys(sampleSections)) {
			if !slices.Contains(keys, section) {
				code += section + ": " + sampleSections[section] + "\n"
			}
		}
	}
	loaded, err := policy.Load([]byte(code))
	if err == nil && len(loaded.Warnings) > 0 {
		return loaded.Warnings
	}
	return err
}

func TestTheDocsPolicySnippetsLoadWithoutWarnings(t *testing.T) {
	t.Parallel()
	for _, wrong := range []string{"rule: []\n", "rules: [{name: a, tools: [refnud], decision: ask}]\n", "http: {method: GET}\n", "cases: [{}]\n", "services: {shop: {}}\n"} {
		if _, refused := errors.AsType[policy.Problems](loadSnippet(wrong)); !refused {
			t.Errorf("%q passes for a good snippet", wrong)
		}
	}
	snippets := 0
	for _, page := range manual(t) {
		for _, block := range page.blocks {
			if block.language != "yaml" && block.language != "yml" {
				continue
			}
			snippets++
			if err := loadSnippet(block.code); err != nil {
				t.Errorf("%s:%d: in this block:\n%v\n\n%s", page.path, block.line, err, snippetRule)
			}
		}
	}
	if snippets == 0 {
		t.Error("no snippet was found")
	}
}
