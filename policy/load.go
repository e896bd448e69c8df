package policy

import (
	"bytes"
	"maps"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

const (
	day              = 24 * time.Hour
	longestWait      = 366 * day
	defaultExpires   = day
	defaultRunWithin = 15 * time.Minute
	maxSeats         = 20
	maxOverCount     = 1_000_000_000
)

const nameHint = "letters, digits, _, . and -"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

// Load compiles a policy file. Its error is always Problems.
func Load(source []byte) (*Policy, error) { return compile(source, nil) }

// SaysTheSame reports whether two policy files differ at most in layout, comments, line endings and the order of keys.
func SaysTheSame(one, other []byte) bool {
	first, firstFault := yamltree.Parse(one)
	second, secondFault := yamltree.Parse(other)
	return firstFault == nil && secondFault == nil && first != nil && second != nil && bytes.Equal(first.JSON(), second.JSON())
}

func compile(source []byte, catalogues map[string]Catalogue) (*Policy, error) {
	tree, fault := yamltree.Parse(source)
	if fault != nil {
		return nil, Problems{{Line: fault.Line, Cause: fault.Cause}}
	}
	var problems Problems
	file := field{node: tree, line: 1, problems: &problems, secrets: map[string]bool{}}.
		only("version", "review", "tools", "upstreams", "files", "commands", "sandbox", "web", "screen", "profiles", "rules", "notifications")
	file.get("version").required().oneOf("1")

	review := file.get("review").only("expires", "run_within", "allow_tokens")
	p := &Policy{
		Version: canon.DigestBytes(source),
		Source:  source,
		Review: Review{
			Expires:     review.get("expires").duration(defaultExpires, longestWait),
			RunWithin:   review.get("run_within").duration(defaultRunWithin, longestWait),
			AllowTokens: review.get("allow_tokens").flag(false),
		},
		profiles: map[string]*profile{},
	}
	p.loadUpstreams(file.get("upstreams"), file.get("tools"))
	for _, name := range names(file.get("tools")) {
		p.tools = append(p.tools, p.loadTool(name, file.get("tools").get(name)))
	}
	p.addBuiltins(file.get("files"), p.loadFiles(file.get("files")))
	p.addBuiltins(file.get("commands"), loadCommands(file.get("commands"), loadSandbox(file.get("sandbox"))))
	p.addBuiltins(file.get("web"), loadWeb(file.get("web")))
	p.addOffers(file, catalogues)
	p.screen = loadScreen(file.get("screen"))
	for _, name := range names(file.get("profiles")) {
		p.profiles[name] = p.loadProfile(file.get("profiles").get(name))
	}
	for _, f := range file.get("rules").items() {
		p.rules = append(p.rules, p.loadRule(f))
	}
	p.loadNotifications(file.get("notifications"))
	if len(problems) > 0 {
		return nil, problems.sorted()
	}
	p.Secrets = slices.Sorted(maps.Keys(file.secrets))
	p.Warnings, p.Mismatches = p.Warnings.sorted(), p.Mismatches.sorted()
	return p, nil
}

// names returns the keys of a mapping whose keys the author chooses.
func names(f field) []string {
	keys := f.keys()
	for _, key := range keys {
		if !namePattern.MatchString(key) {
			f.get(key).fail("this name is not valid: use %s", nameHint)
		}
	}
	return keys
}

func (f field) decision() Decision { return Decision(f.oneOf(decisionNames[Allow:]...) + 1) }

func (p *Policy) loadProfile(f field) *profile {
	f.only("tools", "deny_tools", "effects", "roots", "budget", "after_rejection")
	loaded := &profile{
		tools:     p.loadPatterns(f.get("tools")),
		denyTools: p.loadPatterns(f.get("deny_tools")),
		effects:   map[effect]Decision{effectRead: Allow, effectWrite: Ask, effectNetwork: Ask, effectMutate: Ask},
		roots:     loadRoots(f.get("roots")),
		limits:    p.loadRunLimits(f),
	}
	effects := f.get("effects").only(effectNames...)
	for _, name := range effects.keys() {
		loaded.effects[effect(name)] = effects.get(name).decision()
	}
	return loaded
}

func (p *Policy) loadPatterns(f field) []string {
	var patterns []string
	for _, item := range f.items() {
		if len(p.toolsMatching(item.text(), item)) == 0 && !p.awaits(item.text(), item) {
			p.Warnings = append(p.Warnings, item.problem("no tool matches %q%s", item.text(), suggest(item.text(), p.ToolNames())))
		}
		patterns = append(patterns, item.text())
	}
	return patterns
}

// toolsNamed is toolsMatching for a pattern that must match.
func (p *Policy) toolsNamed(pattern string, f field) []string {
	matched := p.toolsMatching(pattern, f)
	if len(matched) == 0 && !p.awaits(pattern, f) {
		f.fail("no tool matches %q%s", pattern, suggest(pattern, p.ToolNames()))
	}
	return matched
}

func (p *Policy) toolsMatching(pattern string, f field) []string {
	if _, err := path.Match(pattern, ""); err != nil {
		f.fail("%q is not a valid pattern", pattern)
	}
	return slices.DeleteFunc(p.ToolNames(), func(name string) bool { return !matchesAny([]string{pattern}, name) })
}
