package policy

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/builtin"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
	"github.com/twokey/twokey/policy/screen"
)

const (
	day              = 24 * time.Hour
	longestWait      = 366 * day
	defaultExpires   = day
	defaultRunWithin = 15 * time.Minute
	maxSeats         = 20
	maxOverCount     = 1_000_000_000
)

// Load compiles a policy file. Its error is always Problems.
func Load(source []byte) (*Policy, error) { return compile(source, nil) }

// SaysTheSame reports whether two policy files differ at most in layout, comments, line endings and the order of keys.
func SaysTheSame(one, other []byte) bool {
	first, firstFault := yamltree.Parse(one)
	second, secondFault := yamltree.Parse(other)
	return firstFault == nil && secondFault == nil && first != nil && second != nil && bytes.Equal(first.JSON(), second.JSON())
}

// Meaning is a digest that two policies share if they say the same.
func (p *Policy) Meaning() string {
	tree, _ := yamltree.Parse(p.Source) // Loading it has shown that it parses.
	return canon.DigestBytes(tree.JSON())
}

// Text returns a file that has been loaded as UTF-8, with no byte order mark.
func Text(source []byte) string {
	text, _ := yamltree.Decode(source) // Loading it has shown that it decodes.
	return string(text)
}

// AsRead is Text with its lines broken where the parser breaks them, for people to compare.
func AsRead(source []byte) string { return string(yamltree.WithLF([]byte(Text(source)))) }

// ShortVersion returns enough of a version for people to tell it from others.
func ShortVersion(version string) string {
	digits := strings.TrimPrefix(version, "sha256:")
	return digits[:min(len(digits), 12)]
}

func compile(source []byte, catalogues map[string]calls.Catalogue) (*Policy, error) {
	p := &Policy{Version: canon.DigestBytes(source), Source: source, profiles: map[string]*profile{}}
	if problems := yamltree.Read(source, func(file yamltree.Field) { p.load(file, catalogues) }); len(problems) > 0 {
		return nil, Problems(problems)
	}
	return p, nil
}

func (p *Policy) load(file yamltree.Field, catalogues map[string]calls.Catalogue) {
	file.Only("version", "review", "services", "tools", "upstreams", "files", "commands", "sandbox", "web", "screen", "profiles", "rules", "notifications")
	file.Get("version").Required().OneOf("1")

	review := file.Get("review").Only("expires", "run_within", "allow_tokens")
	p.Review = Review{
		Expires:     review.Get("expires").Duration(defaultExpires, longestWait),
		RunWithin:   review.Get("run_within").Duration(defaultRunWithin, longestWait),
		AllowTokens: review.Get("allow_tokens").Bool(false),
	}
	p.services = loadServices(file.Get("services"))
	p.loadUpstreams(file.Get("upstreams"), file.Get("tools"))
	for _, name := range file.Get("tools").Names() {
		p.tools = append(p.tools, p.loadTool(name, file.Get("tools").Get(name)))
	}
	fileTools, workspace := builtin.LoadFiles(file.Get("files"))
	p.workspace = workspace
	p.addBuiltins(file.Get("files"), fileTools)
	p.addBuiltins(file.Get("commands"), builtin.LoadCommands(file.Get("commands"), file.Get("sandbox")))
	p.addBuiltins(file.Get("web"), builtin.LoadWeb(file.Get("web")))
	p.addOffers(file, catalogues)
	p.screen = screen.Load(file.Get("screen"))
	for _, name := range file.Get("profiles").Names() {
		p.profiles[name] = p.loadProfile(file.Get("profiles").Get(name))
	}
	p.reportLeftOut()
	for _, f := range file.Get("rules").Items() {
		p.rules = append(p.rules, p.loadRule(f))
	}
	p.loadNotifications(file.Get("notifications"))
	p.Secrets = slices.Sorted(maps.Keys(file.Secrets))
	p.Warnings, p.Mismatches = yamltree.Sorted(p.Warnings), yamltree.Sorted(p.Mismatches)
}

// LoadDecision reads allow, ask or deny. It returns the zero Decision if the field is absent or faulty.
func LoadDecision(f yamltree.Field) Decision { return decisionNamed(f.OneOf(decisionNames[Allow:]...)) }

func (p *Policy) loadProfile(f yamltree.Field) *profile {
	f.Only("tools", "deny_tools", "effects", "roots", "budget", "after_rejection")
	loaded := &profile{
		tools:     p.loadPatterns(f.Get("tools")),
		denyTools: p.loadPatterns(f.Get("deny_tools")),
		effects:   map[calls.Effect]Decision{calls.EffectRead: Allow, calls.EffectWrite: Ask, calls.EffectNetwork: Ask, calls.EffectMutate: Ask},
		roots:     builtin.LoadRoots(f.Get("roots")),
		limits:    p.loadRunLimits(f),
	}
	effects := f.Get("effects").Only(effectNames...)
	for _, name := range effects.Keys() {
		loaded.effects[calls.Effect(name)] = LoadDecision(effects.Get(name))
	}
	return loaded
}

func (p *Policy) loadPatterns(f yamltree.Field) []string {
	var patterns []string
	for _, item := range f.Items() {
		if len(p.toolsMatching(item.Text(), item)) == 0 && !p.awaits(item.Text(), item) {
			p.Warnings = append(p.Warnings, item.Problem("no tool matches %q%s", item.Text(), yamltree.Suggest(item.Text(), p.ToolNames())))
		}
		patterns = append(patterns, item.Text())
	}
	return patterns
}

// toolsNamed is toolsMatching for a pattern that must match.
func (p *Policy) toolsNamed(pattern string, f yamltree.Field) []string {
	matched := p.toolsMatching(pattern, f)
	if len(matched) == 0 && !p.awaits(pattern, f) {
		f.Fail("no tool matches %q%s", pattern, yamltree.Suggest(pattern, p.ToolNames()))
	}
	return matched
}

func (p *Policy) toolsMatching(pattern string, f yamltree.Field) []string {
	if _, err := path.Match(pattern, ""); err != nil {
		f.Fail("%q is not a valid pattern", pattern)
	}
	return slices.DeleteFunc(p.ToolNames(), func(name string) bool { return !matchesAny([]string{pattern}, name) })
}

// Problems is every fault found in a file, in line order. Each has a Line and a Cause.
type Problems []yamltree.Error

func (p Problems) Error() string {
	lines := make([]string, len(p))
	for i, problem := range p {
		lines[i] = problem.Error()
	}
	return strings.Join(lines, "\n")
}

// FileSchema is a JSON Schema of the policy file, for editors. Load checks far more than it can say.
//
//go:embed twokey.schema.json
var FileSchema string

const longestSpan = 9999 * day

// Span is a length of time, written as in a policy file.
type Span time.Duration

// ParseSpan reads text such as 15m or 30d.
func ParseSpan(text string) (Span, error) {
	var problems []yamltree.Error
	length := yamltree.Field{Node: &yamltree.Node{Kind: yamltree.Scalar, Text: text}, Problems: &problems}.Duration(0, longestSpan)
	if len(problems) > 0 {
		return 0, errors.New(problems[0].Cause)
	}
	return Span(length), nil
}

func (s Span) String() string {
	if length := time.Duration(s); length > 0 && length%day == 0 {
		return fmt.Sprintf("%dd", length/day)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(time.Duration(s).String())
}
