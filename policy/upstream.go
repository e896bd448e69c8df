package policy

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

func isPrefix(text string) bool { return len(text) <= 64 && yamltree.IsName(text) }

// Upstreams lists the policy's, in the file's order.
func (p *Policy) Upstreams() []calls.Upstream { return slices.Clone(p.upstreams) }

// UpstreamOf returns the upstream that has, or may come to have, a tool of that name.
func (p *Policy) UpstreamOf(toolName string) (calls.Upstream, bool) {
	i := slices.IndexFunc(p.upstreams, func(u calls.Upstream) bool { return strings.HasPrefix(toolName, u.Prefix) })
	if t := p.tool(toolName); i < 0 || (t != nil && t.remote == nil) {
		return calls.Upstream{}, false
	}
	return p.upstreams[i], true
}

func (p *Policy) loadUpstreams(section, tools yamltree.Field) {
	for _, name := range section.Names() {
		f := section.Get(name).Only("command", "env", "dir", "service", "url", "headers", "timeout", "prefix")
		u := calls.Upstream{Name: name, Prefix: name + "_", Timeout: f.Get("timeout").Duration(calls.DefaultTimeout, calls.MaxTimeout), Server: p.loadServer(f)}
		u.Server.Unlogged = slices.ContainsFunc(tools.Keys(), func(tool string) bool {
			return tools.Get(tool).Get("upstream").Text() == name && tools.Get(tool).Get("sensitive").Present()
		})
		u.Config = canon.Digest("upstream", u.Server)
		if f.Get("prefix").Present() {
			u.Prefix = f.Get("prefix").Satisfying(isPrefix, "1 to 64 "+yamltree.NameHint)
		}
		for _, other := range p.upstreams {
			if strings.HasPrefix(u.Prefix, other.Prefix) || strings.HasPrefix(other.Prefix, u.Prefix) {
				f.Get("prefix").Fail("%q overlaps %q, the prefix of %s, so two tools could get one name; choose another", u.Prefix, other.Prefix, other.Name)
			}
		}
		p.upstreams = append(p.upstreams, u)
	}
}

func (p *Policy) loadServer(f yamltree.Field) (s calls.Server) {
	if f.Get("command").Present() == (f.Get("url").Present() || f.Get("service").Present()) {
		f.Fail("needs either command or url; a service can take the place of url")
		return s
	}
	for key, needs := range map[string]string{"env": "command", "dir": "command", "headers": "url"} {
		if f.Get(key).Present() && f.Get("command").Present() != (needs == "command") {
			f.Get(key).Fail("applies only with %s", needs)
		}
	}
	s = calls.Server{Env: map[string]calls.Text{}, Dir: loadVerbatim(f.Get("dir"))}
	for _, item := range f.Get("command").SomeItems() {
		s.Command = append(s.Command, loadVerbatim(item))
	}
	for _, name := range f.Get("env").Keys() {
		if !identifierPattern.MatchString(name) {
			f.Get("env").Get(name).Fail("this name is not valid: use %s", identifierHint)
		}
		s.Env[name] = loadVerbatim(f.Get("env").Get(name))
	}
	if f.Get("command").Present() {
		return s
	}
	to := loadEndpoint(f, p.services.named(f.Get("service")), templateOptions{})
	s.URL, s.Headers, s.Service = to.url.fixed(f.Get("url")), fixedHeaders(to.headers, f.Get("headers")), to.service
	for _, h := range to.headers {
		if h.name == "Accept" || h.name == "Content-Type" || h.name == "Last-Event-Id" || strings.HasPrefix(h.name, "Mcp-") {
			f.Get("headers").Fail("Twokey sets %s itself", h.name)
		}
	}
	return s
}

// mayMatch reports whether a pattern can match a name that starts with the upstream's prefix.
func mayMatch(u calls.Upstream, pattern string) bool {
	for end := range len(pattern) + 1 {
		if matched, _ := path.Match(pattern[:end], u.Prefix); matched {
			return true
		}
	}
	return false
}

// unclassifiedEffects assumes the worst of a tool that the file says nothing of.
var unclassifiedEffects = []calls.Effect{calls.EffectMutate, calls.EffectNetwork}

// Bind returns the same file compiled with its upstreams' tools, given by upstream. Every pattern is
// expanded afresh, so no rule or budget can miss one. What a catalogue holds can add to Mismatches, and never fails it.
func (p *Policy) Bind(catalogues map[string]calls.Catalogue) (*Policy, error) {
	return compile(p.Source, catalogues)
}

// Supposing is for trying a call with no upstream at hand. It binds the policy
// as if the upstream that the name belongs to offered that tool, with any arguments.
func (p *Policy) Supposing(toolName string) (*Policy, error) {
	u, belongs := p.UpstreamOf(toolName)
	if !belongs || p.Listed(u) {
		return p, nil
	}
	return p.Bind(map[string]calls.Catalogue{u.Name: {{Name: strings.TrimPrefix(toolName, u.Prefix), Schema: jsontext.Value("{}")}}})
}

// Listed reports whether the policy is bound to a catalogue of the upstream.
func (p *Policy) Listed(u calls.Upstream) bool {
	return p.listed[u.Name] != ""
}

// Lists reports whether the policy is bound to this very catalogue of the upstream.
func (p *Policy) Lists(u calls.Upstream, c calls.Catalogue) bool {
	return p.listed[u.Name] == c.Digest()
}

// BoundTo reports whether the policy is bound to just the catalogues with these digests, given by upstream.
func (p *Policy) BoundTo(digests map[string]string) bool { return maps.Equal(p.listed, digests) }

// Same reports whether two policies are one file, bound to the same catalogues.
func (p *Policy) Same(other *Policy) bool {
	return p.Version == other.Version && p.BoundTo(other.listed)
}

// addOffers comes after every other tool is known, so that an upstream can take no name from one.
func (p *Policy) addOffers(file yamltree.Field, catalogues map[string]calls.Catalogue) {
	p.listed = map[string]string{}
	for _, u := range p.upstreams {
		catalogue, listed := catalogues[u.Name]
		if !listed {
			continue
		}
		p.listed[u.Name] = catalogue.Digest()
		byName := map[string][]calls.Offer{}
		for _, offer := range catalogue {
			byName[u.ToolName(offer)] = append(byName[u.ToolName(offer)], offer)
		}
		for _, offer := range catalogue {
			err := nameClash(u, offer, byName[u.ToolName(offer)])
			if err == nil {
				err = p.addOffer(u, offer, file.Get("tools"))
			}
			if err != nil {
				problem := file.Get("upstreams").Get(u.Name).Problem("the tool %.128q is left out, since %.300s", offer.Name, err.Error())
				p.leftOut = append(p.leftOut, leftOutTool{u.ToolName(offer), problem})
			}
		}
		for _, t := range p.tools {
			if t.remote != nil && t.remote.upstream.Name == u.Name && byName[t.name] == nil {
				p.mismatch(file.Get("tools").Get(t.name), "the upstream %s has no tool named %q", u.Name, t.remote.name)
			}
		}
	}
}

// leftOutTool is one that an upstream offers, and that cannot be used.
type leftOutTool struct {
	name    string
	problem yamltree.Error
}

// reportLeftOut passes over the tools that no profile asks for, since no one misses those.
func (p *Policy) reportLeftOut() {
	for _, t := range p.leftOut {
		if slices.ContainsFunc(slices.Collect(maps.Values(p.profiles)), func(profile *profile) bool { return profile.names(t.name) }) {
			p.Mismatches = append(p.Mismatches, t.problem)
		}
	}
}

// nameClash says why an offer cannot have the name that it shares with others. One whose own name that is keeps it.
func nameClash(u calls.Upstream, offer calls.Offer, sharing []calls.Offer) error {
	twins := slices.DeleteFunc(slices.Clone(sharing), func(other calls.Offer) bool { return other.Name != offer.Name })
	switch name := u.ToolName(offer); {
	case len(twins) > 1:
		return errors.New("the upstream lists it more than once")
	case len(sharing) > 1 && name != u.Prefix+offer.Name:
		return fmt.Errorf("another of the upstream's tools would also be named %s", name)
	}
	return nil
}

func (p *Policy) addOffer(u calls.Upstream, offer calls.Offer, declared yamltree.Field) error {
	name := u.ToolName(offer)
	t, f := p.tool(name), declared.Get(name)
	switch {
	case offer.Name == "" || !yamltree.IsName(name):
		return fmt.Errorf("a name with its prefix must be at most 128 %s", yamltree.NameHint)
	case name == api.WaitTool || name == api.AnswerTool || (t != nil && t.remote == nil):
		return fmt.Errorf("the name %s is taken", name)
	case offer.NeedsTask:
		return errors.New(`it can only be called as a task (its taskSupport is "required"), and Twokey starts none`)
	case t == nil:
		t = &tool{name: name, effects: unclassifiedEffects, remote: &remote{upstream: u, unclassified: true}}
	}
	if !f.Get("schema").Present() {
		text, compiled, err := compileOffered(offer.Schema)
		if err != nil {
			return err
		}
		t.schemaJSON, t.schema = text, compiled
		t.remote.outputSchema = sync.OnceValue(func() jsontext.Value { return promisedOutput(offer.OutputSchema) })
		for _, argument := range slices.Concat(t.handling.Sensitive, t.handling.Editable) {
			if properties := compiled.outline.Properties; properties != nil && properties[argument] == nil {
				p.mismatch(f, "the upstream's schema has no property %q", argument)
			}
		}
	}
	if !f.Get("description").Present() {
		t.description = offer.Description
	}
	t.remote.name, t.remote.schemaDigest = offer.Name, offer.SchemaDigest()
	if t.remote.unclassified {
		p.tools = append(p.tools, t)
	}
	return nil
}

// OutputSchema returns what an upstream's tool promises of its structured content, or nil.
// A tool whose schema the file gives has none, so that no word of the upstream's reaches a model.
func (p *Policy) OutputSchema(toolName string) jsontext.Value {
	if t := p.tool(toolName); t != nil && t.remote != nil && t.remote.outputSchema != nil {
		return t.remote.outputSchema()
	}
	return nil
}

// awaits reports whether a pattern that matches nothing yet may match an upstream's tool.
func (p *Policy) awaits(pattern string, f yamltree.Field) bool {
	candidates := slices.DeleteFunc(p.Upstreams(), func(u calls.Upstream) bool { return !mayMatch(u, pattern) })
	isLeftOut := slices.ContainsFunc(p.leftOut, func(t leftOutTool) bool { return matchesAny([]string{pattern}, t.name) })
	if len(candidates) > 0 && !isLeftOut && !slices.ContainsFunc(candidates, func(u calls.Upstream) bool { return !p.Listed(u) }) {
		p.mismatch(f, "no tool matches %q%s", pattern, yamltree.Suggest(pattern, p.ToolNames()))
	}
	return len(candidates) > 0
}

func (p *Policy) mismatch(f yamltree.Field, format string, args ...any) {
	p.Mismatches = append(p.Mismatches, f.Problem(format, args...))
}

// remote ties a tool to an upstream.
type remote struct {
	upstream calls.Upstream
	name     string
	// schemaDigest is empty unless the upstream offers the tool.
	schemaDigest string
	// outputSchema is compiled only if an MCP client asks.
	outputSchema func() jsontext.Value
	// unclassified is true if the file says nothing of the tool.
	unclassified bool
	// unfit says why a rule that covers the tool cannot be applied to it.
	unfit map[*rule]string
}

// loadRemote reads the `upstream` key of a tool.
func (p *Policy) loadRemote(toolName string, f yamltree.Field) *remote {
	var known []string
	for _, u := range p.upstreams {
		known = append(known, u.Name)
	}
	i := slices.Index(known, f.Text())
	if i < 0 {
		f.Fail("no upstream is named %q%s", f.Text(), yamltree.Suggest(f.Text(), known))
		return nil
	}
	u := p.upstreams[i]
	// With one name for each tool, no second name can get round what the file says of it.
	name, prefixed := strings.CutPrefix(toolName, u.Prefix)
	if !prefixed || name == "" {
		f.Fail("a tool of %s is named %s and then the upstream's own name for it", u.Name, u.Prefix)
	}
	return &remote{upstream: u, name: name}
}

// missing reports whether the file describes a tool that its upstream is not known to offer.
func (t *tool) missing() bool { return t.remote != nil && t.remote.schemaDigest == "" }

func (t *tool) unclassified() bool { return t.remote != nil && t.remote.unclassified }

// unlisted returns an *UnavailableError if it is too early to say whether the agent has the tool.
func (p *Policy) unlisted(proposal Proposal) error {
	u, belongs := p.UpstreamOf(proposal.Tool)
	t := p.tool(proposal.Tool)
	if t == nil {
		t = &tool{name: proposal.Tool, effects: unclassifiedEffects}
	}
	if !belongs || p.Listed(u) || !p.profiles[proposal.Profile].admits(t) {
		return nil
	}
	return &UnavailableError{Target: "of " + proposal.Tool, Err: fmt.Errorf("the upstream %s has not listed its tools yet", u.Name)}
}

// checkRule holds a rule against one of its tools. The file's author could not
// know an unclassified one, so there a fault denies its calls and leaves the file sound.
func (p *Policy) checkRule(r *rule, t *tool, f yamltree.Field) {
	if !t.unclassified() {
		r.checkAgainst(t, f)
		return
	}
	var faults []yamltree.Error
	f.Problems = &faults
	if r.checkAgainst(t, f); len(faults) > 0 {
		if t.remote.unfit == nil {
			t.remote.unfit = map[*rule]string{}
		}
		t.remote.unfit[r] = fmt.Sprintf("The rule %s cannot be applied (line %d): %s.", r.name, faults[0].Line, faults[0].Cause)
		p.mismatch(f, "this uses what the unclassified tools of %s lack, so those that it covers are denied", t.remote.upstream.Name)
	}
}

// appliedTo returns the rule as it holds for a tool. An unclassified one may be irreversible, so it gets no grant.
func (r *rule) appliedTo(t *tool) (*rule, error) {
	if !t.unclassified() {
		return r, nil
	}
	if reason, unfit := t.remote.unfit[r]; unfit {
		return nil, &calls.Refusal{Code: api.CodePolicyError, Reason: reason}
	}
	applied := *r
	applied.grant = calls.GrantOffer{}
	return &applied, nil
}

func (s *scope) remoteCall() calls.Call {
	t, u := s.tool, s.tool.remote.upstream
	return calls.Call{
		MCP:           &calls.MCP{Upstream: u.Name, Config: u.Config, Schema: t.remote.schemaDigest, Tool: t.remote.name, Arguments: s.proposal.Arguments},
		TimeoutMillis: u.Timeout.Milliseconds(), ReadOnly: t.readOnly(), Source: t.source(),
	}
}
