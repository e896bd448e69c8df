package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
)

// play is the agent and the people of one action. It writes the action's record under the rig's lock.
type play struct {
	*rig
	*action
	// dice is this action's own, so the seed fixes its choices whatever the order of events.
	dice *rand.Rand
}

// newPlay enters an action in the record.
func (r *rig) newPlay(order string, amount int, using tool, seed uint64) *play {
	p := &play{rig: r, action: &action{refund: refund{Order: order, Amount: amount}, tool: using}}
	r.note(func(record *record) {
		n := len(record.actions)
		p.Ticket, p.agent, p.dice = fmt.Sprint("ticket-", n), agents[n%len(agents)], rand.New(rand.NewPCG(seed, uint64(n)))
		record.actions = append(record.actions, p.action)
	})
	return p
}

// ownOrder moves the refund to an order that no other has. It comes before the submission.
func (p *play) ownOrder() { p.Order = "order-of-" + p.Ticket }

func (p *play) proposal() api.Submission {
	return api.Submission{Tool: p.tool.name(), Arguments: canon.Marshal(p.refund), OnBehalfOf: email(requester)}
}

func (p *play) submission(ctx context.Context, c *client.Client) (*api.Action, error) {
	return c.Submit(ctx, p.proposal(), p.Ticket)
}

func (p *play) submit(ctx context.Context) { p.submitBy(ctx, p.submission) }

func (p *play) submitBy(ctx context.Context, send func(context.Context, *client.Client) (*api.Action, error)) {
	submitted, err := call(ctx, p.rig, p.agent, send)
	if p.expect(ctx, "a submission", err); err == nil {
		p.note(func(*record) { p.id = submitted.ID })
	}
}

// read returns the action as it is now, or nil if ctx has ended.
func (p *play) read(ctx context.Context) *api.Action {
	a, err := call(ctx, p.rig, p.agent, func(ctx context.Context, c *client.Client) (*api.Action, error) { return c.Get(ctx, p.id) })
	p.expect(ctx, "a read of "+p.id, err)
	return a
}

// parked waits for the action's next revision to be shown to people. It returns nil once the action has ended, or ctx has.
func (p *play) parked(ctx context.Context) *review {
	for p.end == "" && p.id != "" {
		a, err := call(ctx, p.rig, p.agent, func(ctx context.Context, c *client.Client) (*api.Action, error) { return c.WaitParked(ctx, p.id) })
		switch {
		case err != nil:
			p.expect(ctx, "a read of "+p.id, err)
			return nil
		case a.Status == api.StatusUnknown:
			p.resolve(ctx)
		case a.Done:
			p.end, p.ended, p.code, p.key, p.revision = a.Status, time.Now(), a.Code, a.IdempotencyKey, a.Revision
		case slices.ContainsFunc(p.reviews, func(r *review) bool { return r.revision == a.Revision }):
			pause(ctx, 250*time.Millisecond)
		default:
			r := &review{revision: a.Revision, digest: a.ReviewDigest, card: a.Summary, duplicateOf: a.DuplicateOf, deadline: *a.ExpiresAt}
			p.reviews = append(p.reviews, r)
			return r
		}
	}
	return nil
}

// finish approves whatever comes back to review, until the action ends. It rejects only a likely duplicate of a payment.
func (p *play) finish(ctx context.Context) {
	for r := p.parked(ctx); r != nil; r = p.parked(ctx) {
		if p.repeatsPayment(ctx, r) {
			p.vote(ctx, r, "sam", api.Reject)
		} else {
			p.approve(ctx, r, "sam", "fay")
		}
	}
}

// resolve plays the person who looks in the ledger. Before saying that nothing was paid, they wait out a call that could be under way.
func (p *play) resolve(ctx context.Context) {
	p.wasUnknown = true
	for safe := time.Now().Add(inFlight); time.Now().Before(safe) && !p.shop.paid(p.refund); {
		if !pause(ctx, 250*time.Millisecond) {
			return
		}
	}
	resolution := api.Resolution{Outcome: api.StatusFailed, Comment: "I looked in the ledger."}
	if p.shop.paid(p.refund) {
		resolution.Outcome = api.StatusSucceeded
	}
	_, err := call(ctx, p.rig, auditor, func(ctx context.Context, c *client.Client) (*api.Action, error) {
		return c.Resolve(ctx, p.id, resolution)
	})
	p.expect(ctx, "a resolution of "+p.id, err, api.ProblemNotUnknown)
}

// ballot returns the request for a vote, which records the vote once it is acknowledged.
func (p *play) ballot(r *review, voter string, choice api.Vote) func(context.Context, *client.Client) (*api.Action, error) {
	sent := time.Now()
	return func(ctx context.Context, c *client.Client) (*api.Action, error) {
		a, err := c.Vote(ctx, p.id, api.Ballot{Vote: choice, ReviewDigest: r.digest})
		if err == nil {
			p.note(func(*record) { r.votes = append(r.votes, vote{voter, choice, sent, time.Now()}) })
		}
		return a, err
	}
}

func (p *play) vote(ctx context.Context, r *review, voter string, choice api.Vote) {
	_, err := call(ctx, p.rig, voter, p.ballot(r, voter, choice))
	p.expect(ctx, "a vote on "+p.id, err, api.ProblemNotPending, api.ProblemDigestMismatch, api.ProblemNoOpenSeat, api.ProblemSelfApproval)
}

// approve sends the voters' approvals at once.
func (p *play) approve(ctx context.Context, r *review, voters ...string) {
	var group sync.WaitGroup
	for _, voter := range voters {
		group.Go(func() { p.vote(ctx, r, voter, api.Approve) })
	}
	group.Wait()
}

func (p *play) cancel(ctx context.Context) {
	_, err := call(ctx, p.rig, p.agent, func(ctx context.Context, c *client.Client) (*api.Action, error) { return c.Cancel(ctx, p.id) })
	p.expect(ctx, "a cancellation of "+p.id, err, api.ProblemNotCancellable)
	p.cancelled = err == nil
}
