package approvals

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
)

var errDigestMismatch = api.Problemf(api.ProblemDigestMismatch, "The action is not the one that you reviewed, or has changed since. Look at it again.")

// Vote casts a ballot. Votes are counted under the row's lock, so racing votes have one result.
// Repeating a vote is harmless.
func (s *Service) Vote(ctx context.Context, voter auth.Caller, id string, ballot api.Ballot) (*models.Action, error) {
	return s.review(ctx, voter, id, vote{byCaller{voter}, ballot})
}

// Withdraw takes back the caller's approval. If it returns nil, the action does not run on that approval.
func (s *Service) Withdraw(ctx context.Context, voter auth.Caller, id string) (*models.Action, error) {
	return s.review(ctx, voter, id, withdraw{byCaller{voter}})
}

// review runs a command that only a voter may give. An agent is refused in the same words whether or not the action exists.
func (s *Service) review(ctx context.Context, voter auth.Caller, id string, command Command) (*models.Action, error) {
	action, err := s.apply(ctx, id, command)
	if errors.Is(err, store.ErrNotFound) && voter.Agent != nil {
		return nil, votes.ErrAgentVote
	}
	return action, err
}

// voterNeeds includes the caller as they are now, since their access may have changed after the request began.
func (c byCaller) voterNeeds() store.Needs {
	if c.caller.Person == nil {
		return store.Needs{}
	}
	return store.Needs{Votes: true, Person: c.caller.Person.ID}
}

// asVoter runs act for a caller who may vote at all, and audits a refusal under the attempt's name.
// The change commits even then, so act must return a problem only before it has changed anything.
func (d *decision) asVoter(voter auth.Caller, attempt api.Vote, act func(voter auth.Caller) error) error {
	err := d.admitVoter(voter)
	if err == nil {
		d.expireIfLate()
		d.escalateIfDue()
		voter.Person = d.Person
		err = act(voter)
	}
	refusal, refused := errors.AsType[*api.Problem](err)
	if !refused {
		return err
	}
	d.Refusal = refusal
	d.record(audit.VoteRefused, audit.Details{Vote: attempt, Code: string(refusal.Code), Via: voter.Via}, nil)
	return nil
}

func (d *decision) admitVoter(voter auth.Caller) error {
	switch {
	case voter.Person == nil:
		return votes.ErrAgentVote
	case d.requireVisible(voter) != nil, d.Person == nil:
		return store.ErrNotFound
	case voter.Via == models.CredentialSession:
		return nil
	case voter.Via == models.CredentialSlack:
		return votes.RequireSlack(d.Action)
	case d.PolicyErr == nil && !d.Policy.Review.AllowTokens:
		return api.Problemf(api.ProblemTokensNotAllowed, "The policy accepts votes only from the console; see review.allow_tokens.")
	}
	return d.PolicyErr
}

type vote struct {
	byCaller
	ballot api.Ballot
}

func (c vote) needs(state store.State, _ models.Instant) store.Needs {
	a, needs := state.Action, c.voterNeeds()
	needs.Grants = c.ballot.Grant != ""
	if a.Status == api.StatusPending && a.ApprovalsGiven+1 >= a.ApprovalsNeeded {
		needs.Queues = a.Terms.Claims
	}
	return needs
}

func (c vote) decide(d *decision) error {
	attempt := c.ballot.Vote
	if attempt != api.Approve && attempt != api.Reject {
		attempt = "vote"
	}
	return d.asVoter(c.caller, attempt, func(voter auth.Caller) error { return d.vote(voter, c.ballot) })
}

func (d *decision) vote(voter auth.Caller, ballot api.Ballot) error {
	if err := checkBallot(ballot); err != nil {
		return err
	}
	a, current := d.Action, d.currentVotes()
	if ballot.ReviewDigest == a.ReviewDigest && current.HasCast(voter.Person, ballot.Vote) &&
		(ballot.Grant == "" || d.hasGranted(voter.Person, ballot.Grant)) {
		return nil
	}
	if err := current.RequirePending(); err != nil {
		return err
	}
	if ballot.ReviewDigest != a.ReviewDigest {
		return errDigestMismatch
	}
	if err := current.Permits(voter.Person, ballot.Vote); err != nil {
		return err
	}
	if ballot.Vote == api.Reject {
		d.cast(voter, ballot, nil)
		d.move(api.StatusRejected, cause{detail: strings.TrimSpace(ballot.Comment), by: voter.Name()})
		if a.IsRequest() {
			d.enqueue() // Its rejection may have an effect too.
		}
		return nil
	}
	signature, err := current.Prove(voter, d.Passkeys, d.Now)
	if err := cmp.Or(err, d.permitsApproval(voter, ballot.Grant)); err != nil {
		return err
	}
	steps, met := current.Steps(), d.cast(voter, ballot, signature)
	if ballot.Grant != "" {
		d.grant(voter, ballot.Grant)
	}
	if met {
		d.approve()
		d.enqueue()
	} else if !slices.Equal(steps, d.currentVotes().Steps()) {
		d.record(audit.StepOpened, audit.Details{Groups: a.WaitingFor}, nil)
	}
	return nil
}

func checkBallot(ballot api.Ballot) error {
	if ballot.Vote != api.Approve && ballot.Vote != api.Reject {
		return api.Problemf(api.ProblemInvalidRequest, `vote must be "approve" or "reject".`)
	}
	if ballot.Grant != "" && (ballot.Vote != api.Approve || (ballot.Grant != api.GrantCall && ballot.Grant != api.GrantTool)) {
		return api.Problemf(api.ProblemInvalidRequest, `grant must be "call" or "tool", and goes only with an approval.`)
	}
	return checkReview(ballot.ReviewDigest, ballot.Comment)
}

func checkReview(reviewDigest, comment string) error {
	if reviewDigest == "" {
		return api.Problemf(api.ProblemInvalidRequest, "review_digest is required: it names what you reviewed.")
	}
	return words.CheckText("comment", comment, words.MaxComment)
}

// permitsApproval holds what an approval needs besides an open seat, and proof of its voter.
func (d *decision) permitsApproval(voter auth.Caller, grant api.GrantScope) error {
	if grant != "" {
		if err := cmp.Or(d.currentVotes().PermitsGrant(voter.Person, grant), d.PolicyErr); err != nil {
			return err
		}
	}
	// A restored action waits until an admin has found out what has run.
	if pause := store.PauseRefusal(d.pause()); pause != nil && d.Action.RestoredAt != 0 {
		return api.Problemf(api.ProblemForbidden, "%s %s", words.HeldByRestore, pause.Reason)
	}
	return nil
}

// cast adds a ballot that has passed every check, and reports whether the votes now suffice.
func (d *decision) cast(voter auth.Caller, ballot api.Ballot, signature *passkey.VoteSignature) (met bool) {
	a := d.Action
	for _, old := range d.currentVotes().Votes {
		if old.CutOff && old.PersonID == voter.Person.ID { // No worker has withdrawn it yet.
			d.withdrawFor(old, api.UncountedVoterDisabled)
		}
	}
	vote := models.Vote{
		ID: models.IDOf("vote", d.Now, d.Random), ActionID: a.ID, Revision: a.Revision, ReviewDigest: a.ReviewDigest,
		PersonID: voter.Person.ID, Groups: voter.Person.Groups, SignedInAt: voter.SignedInAt, FromSlack: voter.Via == models.CredentialSlack,
		Vote: ballot.Vote, Comment: masking.Of(a).Text(strings.TrimSpace(ballot.Comment)), AskedAt: a.ParkedAt, CastAt: d.Now,
	}
	if signature != nil {
		vote.Signature, vote.SignedInAt = string(canon.Marshal(signature)), d.Now
	}
	d.Votes = append(d.Votes, votes.Cast{Vote: vote, Voter: voter.Person})
	d.showTo(selection.PersonAudience(voter.Person.Email))
	var payload *audit.Payload
	if vote.Comment != "" {
		payload = &audit.Payload{Text: vote.Comment}
	}
	d.record(audit.VoteCast, audit.Details{VoteID: vote.ID, Vote: vote.Vote, Groups: vote.Groups, Via: voter.Via, Signature: signature}, payload)
	return d.recount()
}

func (d *decision) currentVotes() votes.Current {
	d.require(d.Loaded.Votes, "its votes were not loaded")
	return votes.Of(d.Action, d.Votes, d.Now)
}

// recount tallies the votes against the action's terms, which may be new. It notes
// which of them count, and on the action what is still wanted and from whom.
func (d *decision) recount() (met bool) {
	a, current := d.Action, d.currentVotes()
	tally := current.Tally()
	d.Votes = current.Seating(tally)
	a.ApprovalsGiven, a.ApprovalsNeeded, a.WaitingFor = tally.Given, tally.Given+tally.Missing, votes.Awaited(tally)
	a.SelfApproval, a.EscalatesAt = a.Terms.Requirement.SelfApproval, current.EscalatesAt()
	if tally.Met {
		return true
	}
	d.showTo(selection.SeatAudiences(a, a.Terms.Requirement.EveryGroup())...)
	wanted := selection.SeatAudiences(a, tally.Wanted)
	for i, viewer := range d.Viewers {
		d.Viewers[i].Wanted = slices.Contains(wanted, viewer.Audience)
	}
	return false
}

func dueToEscalate(a *models.Action, now models.Instant) bool {
	return a.Status == api.StatusPending && a.EscalatesAt != 0 && a.EscalatesAt <= now
}

// escalateIfDue records an escalation, and asks its group. Their votes count from its time on, whether or not this has run.
func (d *decision) escalateIfDue() {
	if !dueToEscalate(d.Action, d.Now) {
		return
	}
	current := d.currentVotes()
	rules, groups := current.Escalations()
	d.Action.EscalatesAt = current.EscalatesAt()
	if len(rules) > 0 {
		d.recount()
		d.record(audit.Escalated, audit.Details{Rules: rules, Groups: groups}, nil)
		d.Events[len(d.Events)-1].Actor = audit.System // Whoever happened to notice did not do it.
	}
}

type withdraw struct{ byCaller }

func (c withdraw) needs(store.State, models.Instant) store.Needs {
	needs := c.voterNeeds()
	needs.Grants = true
	return needs
}

func (c withdraw) decide(d *decision) error {
	return d.asVoter(c.caller, "withdraw", func(voter auth.Caller) error {
		approval, err := d.currentVotes().Withdrawable(voter.Person)
		if err := cmp.Or(err, voter.Shown.Require(describe.ShownOf(d.Action))); err != nil {
			return err
		}
		d.withdraw(approval.ID, api.UncountedWithdrawn, audit.Details{Via: voter.Via})
		if !d.recount() && d.Action.Status != api.StatusPending {
			d.move(api.StatusPending, cause{code: api.CodeApprovalRequired})
			d.enqueue() // A policy may have been published while it was not pending.
		}
		return nil
	})
}

func (d *decision) withdraw(voteID string, why api.Uncounted, details audit.Details) {
	approval := &d.Votes[slices.IndexFunc(d.Votes, func(v votes.Cast) bool { return v.ID == voteID })]
	approval.WithdrawnAt, approval.Seats, approval.Uncounted = d.Now, nil, why
	details.VoteID = voteID
	d.record(audit.VoteWithdrawn, details, nil)
}

// withdrawFor withdraws an approval that its voter did not take back.
func (d *decision) withdrawFor(approval votes.Cast, why api.Uncounted) {
	d.withdraw(approval.ID, why, audit.Details{Subject: approval.Voter.Email, Code: string(why)})
}

// withdrawStaleApprovals withdraws those that the present terms would have refused when they were cast, or whose
// voter was cut off or passkey removed. Their voters are then asked again, like anyone who has not voted.
func (d *decision) withdrawStaleApprovals() {
	current := d.currentVotes()
	for _, cast := range current.Votes {
		if why := current.Shortfall(cast, d.Passkeys); why != "" && cast.Vote.Vote == api.Approve {
			d.withdrawFor(cast, why)
		}
	}
}

// grant has the giver's approval stand for later actions of the run.
func (d *decision) grant(giver auth.Caller, scope api.GrantScope) {
	a := d.Action
	g := models.Grant{
		ID: models.IDOf("grant", d.Now, d.Random), RunID: a.RunID, ActionID: a.ID, PersonID: giver.Person.ID, Groups: giver.Person.Groups,
		Scope: scope, Tool: a.Tool, Fingerprint: digest.ExactCall(d.Policy, a), Rules: grants.RuleNames(a.Terms.Requirement),
		CreatedAt: d.Now, ExpiresAt: d.Now.Add(a.Terms.Grant.Expires()),
	}
	d.Grants = append(d.Grants, grants.Given{Grant: g})
	details := audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: scope, Rules: g.Rules, Deadline: g.ExpiresAt.Time(), Via: giver.Via}
	d.record(audit.GrantGiven, details, nil)
}

// hasGranted reports whether the person's approval of this action came with such a grant.
func (d *decision) hasGranted(person *models.Person, scope api.GrantScope) bool {
	return slices.ContainsFunc(d.Grants, func(g grants.Given) bool {
		return g.ActionID == d.Action.ID && g.PersonID == person.ID && g.Scope == scope
	})
}

// useGrant lets an action that policy would send to review go on, if a grant covers it. It is
// asked at authorization and again just before the call, so a grant that has ended since covers nothing.
func (d *decision) useGrant(j judgement) (covered bool) {
	i := slices.IndexFunc(d.Grants, d.coveredBy)
	if i < 0 {
		return false
	}
	a, g := d.Action, &d.Grants[i]
	a.GrantID = g.ID
	d.adopt(j)
	if g.ID != j.earlierGrant {
		g.Uses++
		d.showTo(selection.PersonAudience(g.Giver.Email))
		d.record(audit.GrantUsed, audit.Details{RunID: a.RunID, GrantID: g.ID, GrantScope: g.Scope, Subject: g.Giver.Email}, nil)
	}
	return true
}

// coveredBy holds a grant against the policy as it is now: its giver must be able to approve this action alone.
func (d *decision) coveredBy(g grants.Given) bool {
	a, offer := d.Action, d.Action.Terms.Grant
	answersAll := !slices.ContainsFunc(grants.RuleNames(a.Terms.Requirement), func(name string) bool { return !slices.Contains(g.Rules, name) })
	stands := g.RevokedAt == 0 && d.Now < min(g.ExpiresAt, g.CreatedAt.Add(offer.Expires())) && g.Withdrawn() == ""
	return stands && offer.Scope != "" && offer.Covers(g.Scope) && g.Tool == a.Tool &&
		(g.Scope == api.GrantTool || g.Fingerprint == digest.ExactCall(d.Policy, a)) &&
		answersAll && votes.Sufficient(a.Terms.Requirement, votes.Of(a, nil, d.Now).Approver(g.Giver, g.Groups))
}

// revokeOwnGrants is for an action whose approval no longer stands, and so neither does what was granted with it.
func (d *decision) revokeOwnGrants() {
	d.require(d.Loaded.Grants, "its run's grants were not loaded")
	for i, g := range d.Grants {
		if g.ActionID == d.Action.ID && g.RevokedAt == 0 {
			d.Grants[i].RevokedAt = d.Now
			d.Events = append(d.Events, grants.Revocation(g.Grant, d.actor))
		}
	}
}
