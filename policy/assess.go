package policy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/calls"
)

// Proposal is a tool call as an agent made it.
type Proposal struct {
	Agent, Profile, Run, OnBehalfOf, Tool, Reason string
	// Identity sets apart the people who use one agent with access tokens. It is empty for the agent itself.
	Identity string
	// Arguments is a canonical JSON object.
	Arguments jsontext.Value

	// RunID, Task and Narrowing are those of its run, if it has one.
	RunID, Task string
	Narrowing   api.Narrowing
	// Untrusted is true if the agent had read untrusted content in the run by then.
	Untrusted bool

	SubmittedAt time.Time
	// Clock gives `now`, which is otherwise SubmittedAt. It is asked at most once, after the targets have been read.
	Clock func() (time.Time, error)
}

// At returns the proposal as if it had been submitted and checked at given times. A zero time changes nothing.
func (p Proposal) At(submittedAt, now time.Time) Proposal {
	if !submittedAt.IsZero() {
		p.SubmittedAt = submittedAt
	}
	if !now.IsZero() {
		p.Clock = func() (time.Time, error) { return now, nil }
	}
	return p
}

// ParseTime reads the value of `submitted_at` or `now` that a policy's author supposes. No text is the zero time.
func ParseTime(text string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "T", 1))
	if err != nil && text != "" {
		return at, fmt.Errorf("%q is not a time with a zone; write it as 2027-04-12T08:30:00Z or 2027-04-12T08:30:00-05:00", text)
	}
	return at, nil
}

// Assessment is a proposal that has passed every check short of the rules' verdict, which Decide gives.
type Assessment struct {
	Facts calls.Facts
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
// checks and builds the call. Its error is a *calls.Refusal or an *UnavailableError.
func (p *Policy) Assess(ctx context.Context, proposal Proposal, reader Reader) (*Assessment, error) {
	return p.assess(ctx, proposal, reader, &progress{})
}

func (p *Policy) assess(ctx context.Context, proposal Proposal, reader Reader, reached *progress) (*Assessment, error) {
	t, err := p.admit(proposal)
	if err != nil {
		return nil, err
	}
	reached.step = stepScreen
	findings, err := p.screen.Proposal(proposal.Task, proposal.Reason, proposal.Arguments)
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
		return nil, calls.Refusef(api.CodeToolNotAllowed,
			"No policy is in force, so every action is denied. An operator can write one with `twokey init`.")
	case !p.HasProfile(proposal.Profile):
		return nil, calls.Refusef(api.CodeToolNotAllowed, "The policy has no profile named %q, so this agent has no tools.", proposal.Profile)
	case t == nil || t.missing() || !p.profiles[proposal.Profile].admits(t):
		// One answer for both, so that an agent cannot probe for other profiles' tools.
		return nil, calls.Refusef(api.CodeToolNotAllowed, "This agent has no tool named %q.", proposal.Tool)
	case narrowed(proposal.Narrowing, t) == Deny:
		return nil, calls.Refusef(api.CodeToolNotAllowed, "This run was opened without the tool %s.", t.name)
	}
	return t, t.validate(proposal.Arguments)
}

func (s *scope) runChecks(targets []calls.Target) error {
	// An invalid amount comes first. One that cannot be worked out waits, since a check may explain why.
	_, err := s.amount()
	if refusal, ok := errors.AsType[*calls.Refusal](err); ok && refusal.Code == api.CodeInvalidAmount {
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
			return &calls.Refusal{Code: api.CodeRequirementFailed, Reason: reason, Facts: s.refusedFacts(targets)}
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
func (s *scope) refusedFacts(targets []calls.Target) *calls.Facts {
	facts := &calls.Facts{Irreversible: s.tool.irreversible, Targets: targets}
	facts.Amount, _ = s.amount()
	facts.Summary, _ = s.prose(s.tool.summary, s.tool.name)
	facts.Labelled, _ = s.labelled()
	return facts
}

func (s *scope) facts(targets []calls.Target) (facts calls.Facts, err error) {
	if s.plan != nil {
		return s.plannedFacts(targets), nil
	}
	facts = calls.Facts{Irreversible: s.tool.irreversible, Targets: targets}
	if facts.Amount, err = s.amount(); err != nil {
		return calls.Facts{}, err
	}
	if facts.Summary, err = s.prose(s.tool.summary, s.tool.name); err != nil {
		return calls.Facts{}, err
	}
	if facts.Consequence, err = s.prose(s.tool.consequence, ""); err != nil {
		return calls.Facts{}, err
	}
	if facts.Labelled, err = s.labelled(); err != nil {
		return calls.Facts{}, err
	}
	if s.tool.stripe != nil {
		return s.withRefund(facts)
	}
	facts.Call, err = s.call()
	return facts, err
}

// Requester returns on_behalf_of as rules see it: an address is trimmed and in lower case.
func Requester(onBehalfOf string) string {
	if strings.Contains(onBehalfOf, "@") {
		return strings.ToLower(strings.TrimSpace(onBehalfOf))
	}
	return onBehalfOf
}

// Screen holds one text against the input screen. Its findings name the text as in.
func (p *Policy) Screen(in, text string) api.Screening { return p.screen.Text(in, text) }
