package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// MCP is a call of an upstream's tool.
type MCP struct {
	Upstream string `json:"upstream"`
	// Config is that of the upstream, and Schema the digest of the tool's schema. The call is sent only while both hold.
	Config string `json:"config"`
	Schema string `json:"schema"`
	// Tool is the upstream's own name for it.
	Tool      string         `json:"tool"`
	Arguments jsontext.Value `json:"arguments"`
}

// remote ties a tool to an upstream.
type remote struct {
	upstream Upstream
	name     string
	// schemaDigest is empty unless the upstream offers the tool.
	schemaDigest string
	// unclassified is true if the file says nothing of the tool.
	unclassified bool
	// unfit says why a rule that covers the tool cannot be applied to it.
	unfit map[*rule]string
}

// loadRemote reads the `upstream` key of a tool.
func (p *Policy) loadRemote(toolName string, f field) *remote {
	var known []string
	for _, u := range p.upstreams {
		known = append(known, u.Name)
	}
	i := slices.Index(known, f.text())
	if i < 0 {
		f.fail("no upstream is named %q%s", f.text(), suggest(f.text(), known))
		return nil
	}
	u := p.upstreams[i]
	// With one name for each tool, no second name can get round what the file says of it.
	name, prefixed := strings.CutPrefix(toolName, u.Prefix)
	if !prefixed || name == "" {
		f.fail("a tool of %s is named %s and then the upstream's own name for it", u.Name, u.Prefix)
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
func (p *Policy) checkRule(r *rule, t *tool, f field) {
	if !t.unclassified() {
		r.checkAgainst(t, f)
		return
	}
	var faults Problems
	f.problems = &faults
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
		return nil, &Refusal{Code: api.CodePolicyError, Reason: reason}
	}
	applied := *r
	applied.grant = GrantOffer{}
	return &applied, nil
}

func (s *scope) remoteCall() Call {
	t, u := s.tool, s.tool.remote.upstream
	call := Call{
		MCP:           &MCP{Upstream: u.Name, Config: u.Config, Schema: t.remote.schemaDigest, Tool: t.remote.name, Arguments: s.proposal.Arguments},
		TimeoutMillis: u.Timeout.Milliseconds(), ReadOnly: t.readOnly(),
	}
	if slices.Contains(t.effects, effectNetwork) {
		call.Source = t.name
	}
	return call
}
