package policy

import (
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
)

// Proposal is a tool call as an agent made it.
type Proposal struct {
	Agent, Profile, Run, OnBehalfOf, Tool, Reason string
	// Arguments is a canonical JSON object.
	Arguments jsontext.Value

	// RunID, Task and Narrowing are those of its run, if it has one.
	RunID, Task string
	Narrowing   api.Narrowing
	// Untrusted is true if the agent had read untrusted content in the run by then.
	Untrusted bool
}

// Facts is all that a reviewer is shown, and all that is needed to run the action.
type Facts struct {
	Summary      string      `json:"summary"`
	Consequence  string      `json:"consequence"`
	Irreversible bool        `json:"irreversible"`
	Amount       *api.Amount `json:"amount"`
	Labelled     []Fact      `json:"labelled,omitempty"`
	Targets      []Target    `json:"targets"`
	Call         Call        `json:"call"`
}

// Assessment is a proposal that has passed every check short of the rules' verdict, which Decide gives.
type Assessment struct {
	Facts Facts
	// Buckets lists the running totals that the action counts towards.
	Buckets []Bucket
	// Once is true if the same call a second time is likely a mistake that costs money, or cannot be undone.
	Once bool

	review      Review
	editorAlone bool
	// fallback is the decision where no rule matches.
	fallback   Decision
	candidates []candidate
	findings   []api.Finding
}

// Assess checks the profile, the schema and the screen, reads the targets, runs the tool's
// checks and builds the call. Its error is a *Refusal or an *UnavailableError.
func (p *Policy) Assess(ctx context.Context, proposal Proposal, reader Reader) (*Assessment, error) {
	return p.assess(ctx, proposal, reader, &progress{})
}

func (p *Policy) assess(ctx context.Context, proposal Proposal, reader Reader, reached *progress) (*Assessment, error) {
	t, err := p.admit(proposal)
	if err != nil {
		return nil, err
	}
	reached.step = stepScreen
	findings, err := p.screenProposal(proposal)
	if err != nil {
		return nil, err
	}
	reached.step = stepTargets
	s, err := p.newScope(t, proposal)
	if err != nil {
		return nil, err
	}
	targets, err := s.readTargets(ctx, reader)
	if err != nil {
		return nil, err
	}
	reached.step, reached.scope, reached.targets = stepChecks, s, targets
	if err := s.runChecks(targets); err != nil {
		return nil, err
	}
	a := &Assessment{review: p.Review, editorAlone: t.editorAlone, fallback: p.profiles[proposal.Profile].decide(t), findings: findings}
	a.Once = t.once()
	reached.step = stepCall
	if a.Facts, err = s.facts(targets); err != nil {
		return nil, err
	}
	reached.step, reached.facts = stepRules, a.Facts
	for _, r := range p.rules {
		if r.covers(t.name, proposal.Profile) {
			if err := a.consider(ctx, reader, r, s); err != nil {
				return nil, err
			}
		}
	}
	for _, finding := range findings {
		if finding.Decision == api.ScreenAsk {
			a.insist("screen:"+finding.Pattern, "The input screen matched "+finding.Pattern+" in the "+finding.In+".")
		}
	}
	if narrowed(proposal.Narrowing, t) == Ask {
		a.insist("run:effects", "The run was opened with this effect set to ask.")
	}
	return a, nil
}

func (p *Policy) admit(proposal Proposal) (*tool, error) {
	if err := p.unlisted(proposal); err != nil {
		return nil, err
	}
	t := p.tool(proposal.Tool)
	switch {
	case p.Version == "":
		return nil, refuse(api.CodeToolNotAllowed,
			"No policy is in force, so every action is denied. An operator can write one with `twokey init`.")
	case !p.HasProfile(proposal.Profile):
		return nil, refuse(api.CodeToolNotAllowed, "The policy has no profile named %q, so this agent has no tools.", proposal.Profile)
	case t == nil || t.missing() || !p.profiles[proposal.Profile].admits(t):
		// One answer for both, so that an agent cannot probe for other profiles' tools.
		return nil, refuse(api.CodeToolNotAllowed, "This agent has no tool named %q.", proposal.Tool)
	case narrowed(proposal.Narrowing, t) == Deny:
		return nil, refuse(api.CodeToolNotAllowed, "This run was opened without the tool %s.", t.name)
	}
	return t, t.validate(proposal.Arguments)
}

func (s *scope) runChecks(targets []Target) error {
	// An invalid amount comes first. One that cannot be worked out waits, since a check may explain why.
	if _, err := s.amount(); codeOf(err) == api.CodeInvalidAmount {
		return err
	}
	for _, c := range s.tool.checks {
		holds, err := s.holds(c.that)
		if err != nil {
			return err
		}
		if !holds {
			reason, err := s.prose(c.refusal, "This must be true and is not: "+c.that.Source)
			if err != nil {
				return err
			}
			return &Refusal{Code: api.CodeRequirementFailed, Reason: reason, Facts: s.refusedFacts(targets)}
		}
	}
	for _, v := range s.tool.vars {
		if err := s.settleVar(v.name); err != nil {
			return err
		}
	}
	return nil
}

// refusedFacts leaves out what cannot be worked out, since a check that fails often guards just that.
func (s *scope) refusedFacts(targets []Target) *Facts {
	facts := &Facts{Irreversible: s.tool.irreversible, Targets: targets}
	facts.Amount, _ = s.amount()
	facts.Summary, _ = s.prose(s.tool.summary, s.tool.name)
	facts.Labelled, _ = s.labelled()
	return facts
}

func (s *scope) facts(targets []Target) (facts Facts, err error) {
	if s.plan != nil {
		return s.plannedFacts(targets), nil
	}
	facts = Facts{Irreversible: s.tool.irreversible, Targets: targets}
	if facts.Amount, err = s.amount(); err != nil {
		return Facts{}, err
	}
	if facts.Summary, err = s.prose(s.tool.summary, s.tool.name); err != nil {
		return Facts{}, err
	}
	if facts.Consequence, err = s.prose(s.tool.consequence, ""); err != nil {
		return Facts{}, err
	}
	if facts.Labelled, err = s.labelled(); err != nil {
		return Facts{}, err
	}
	if s.tool.stripe != nil {
		return s.withRefund(facts)
	}
	facts.Call, err = s.call(targets)
	return facts, err
}

func (s *scope) call(targets []Target) (Call, error) {
	if s.tool.remote != nil {
		return s.remoteCall(), nil
	}
	spec := s.tool.http
	request, err := s.request(spec.method, spec.url, spec.headers)
	switch {
	case err != nil:
	case spec.body != nil:
		request.Body, err = s.json(spec.body)
	case spec.hasBody():
		request.Body = s.proposal.Arguments
	}
	if err == nil && spec.form {
		request.Form, err = encodeForm(request.Body)
		request.Body = nil
	}
	if err != nil {
		return Call{}, err
	}
	call := Call{HTTP: request, TimeoutMillis: spec.timeout.Milliseconds(), Idempotent: spec.idempotent, ReadOnly: s.tool.readOnly()}
	call.Reference = spec.reference
	if slices.Contains(s.tool.effects, effectNetwork) {
		call.Source = s.tool.name // Its URL is not the agent's to know.
	}
	for _, target := range targets {
		if target.Name == spec.ifMatch {
			call.IfMatch = target.etag
		}
	}
	if call.Reading, err = s.reading(spec.reading); err != nil {
		return Call{}, err
	}
	call.Lookup, err = s.lookup(spec.lookup)
	return call, err
}

// Requester returns on_behalf_of as rules see it: an address is trimmed and in lower case.
func Requester(onBehalfOf string) string {
	if strings.Contains(onBehalfOf, "@") {
		return strings.ToLower(strings.TrimSpace(onBehalfOf))
	}
	return onBehalfOf
}
