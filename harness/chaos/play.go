package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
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

// request is one attempt at something whose answer is an action.
type request = func(context.Context, *client.Client) (*api.Action, error)

// ask calls as the named agent or person. It returns nil if ctx has ended or the request was refused,
// and notes any refusal but those that losing a race can bring.
func (p *play) ask(ctx context.Context, name, what string, send request, lost ...api.ProblemCode) *api.Action {
	a, err := call(ctx, p.rig, name, send)
	if err != nil && ctx.Err() == nil && !slices.Contains(lost, api.ProblemCodeOf(err)) {
		p.mishap(fmt.Errorf("%s was refused as %s: %w", what, string(api.ProblemCodeOf(err)), err))
	}
	return a
}

// about is ask for a request of the agent's that names only its action.
func (p *play) about(
	ctx context.Context, what string, method func(*client.Client, context.Context, string) (*api.Action, error), lost ...api.ProblemCode,
) *api.Action {
	send := func(ctx context.Context, c *client.Client) (*api.Action, error) { return method(c, ctx, p.id) }
	return p.ask(ctx, p.agent, what+" of "+p.id, send, lost...)
}

func (p *play) submit(ctx context.Context) { p.submitBy(ctx, p.submission) }

func (p *play) submitBy(ctx context.Context, send request) {
	if submitted := p.ask(ctx, p.agent, "a submission", send); submitted != nil {
		p.note(func(*record) { p.id = submitted.ID })
	}
}

// read returns the action as it is now, or nil if ctx has ended.
func (p *play) read(ctx context.Context) *api.Action {
	return p.about(ctx, "a read", (*client.Client).Get)
}

// parked waits for the action's next revision to be shown to people. It returns nil once the action has ended, or ctx has.
func (p *play) parked(ctx context.Context) *review {
	for p.end == "" && p.id != "" {
		switch a := p.about(ctx, "a read", (*client.Client).WaitParked); {
		case a == nil:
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
		switch {
		case p.repeatsPayment(ctx, r):
			p.vote(ctx, r, "sam", api.Reject)
		case p.Routing == inOrder:
			p.approve(ctx, r, "sam")
			p.approve(ctx, r, "fay")
		default:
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
	send := func(ctx context.Context, c *client.Client) (*api.Action, error) {
		return c.Resolve(ctx, p.id, resolution)
	}
	p.ask(ctx, auditor, "a resolution of "+p.id, send, api.ProblemNotUnknown)
}

// ballot returns the request for a vote, which records the vote once it is acknowledged.
func (p *play) ballot(r *review, voter string, choice api.Vote) request {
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
	lost := []api.ProblemCode{api.ProblemNotPending, api.ProblemDigestMismatch, api.ProblemNoOpenSeat, api.ProblemSelfApproval}
	if voter == manager && time.Now().Before(r.escalation()) {
		lost = append(lost, api.ProblemNotEligible)
	}
	p.ask(ctx, voter, "a vote on "+p.id, p.ballot(r, voter, choice), lost...)
}

// approve sends the voters' approvals at once.
func (p *play) approve(ctx context.Context, r *review, voters ...string) {
	each(voters, func(voter string) { p.vote(ctx, r, voter, api.Approve) })
}

func (p *play) cancel(ctx context.Context) {
	p.cancelled = p.about(ctx, "a cancellation", (*client.Client).Cancel, api.ProblemNotCancellable) != nil
}

// each does something with all the items at once.
func each[Item any](items []Item, do func(Item)) {
	var group sync.WaitGroup
	for _, item := range items {
		group.Go(func() { do(item) })
	}
	group.Wait()
}

var errNoServer = errors.New("the server is down")

func (r *rig) anyServer() (url string, err error) {
	up := r.servers[rand.N(len(r.servers))].url.Load()
	if up == nil {
		return "", errNoServer
	}
	return *up, nil
}

// once makes one attempt at a request, as the named agent or person, on any server.
func once[Reply any](ctx context.Context, r *rig, name string, request func(context.Context, *client.Client) (*Reply, error)) (*Reply, error) {
	url, err := r.anyServer()
	if err != nil {
		return nil, err
	}
	c := client.New(url, r.credentials[name])
	c.HTTP, c.RetryFor, c.WaitRetryFor = r.http, 0, 0
	return request(ctx, c)
}

// call repeats a request until it is granted or plainly refused, or ctx ends. So no client is left in doubt.
func call[Reply any](ctx context.Context, r *rig, name string, request func(context.Context, *client.Client) (*Reply, error)) (*Reply, error) {
	for timeout := 4 * time.Second; ; {
		bounded, cancel := context.WithTimeout(ctx, timeout)
		sent := time.Now()
		reply, err := once(bounded, r, name, request)
		if bounded.Err() != nil {
			timeout *= 2 // The server may be frozen, or only slow.
		}
		cancel()
		wait := 50*time.Millisecond + rand.N(200*time.Millisecond)
		switch problem, answered := errors.AsType[*api.Problem](err); {
		case err == nil:
			return reply, nil
		case !answered, excused(ctx, sent, problem.Status):
		case problem.Status == http.StatusTooManyRequests, problem.Status == http.StatusServiceUnavailable:
			wait += problem.RetryAfter
		case problem.Status >= http.StatusInternalServerError:
			r.mishap(fmt.Errorf("%s got a %d: %w", name, problem.Status, err))
		default:
			return nil, err
		}
		if !pause(ctx, wait) {
			return nil, errors.Join(ctx.Err(), err)
		}
	}
}

// storedActions returns the actions that Twokey holds, by ticket.
func (r *rig) storedActions(ctx context.Context) (map[string][]stored, error) {
	held := map[string][]stored{}
	err := readAll(ctx, r, func(ctx context.Context, c *client.Client, cursor string) (*api.Page[api.Action], error) {
		return c.List(ctx, client.ListOptions{Cursor: cursor, Limit: 100})
	}, func(a api.Action) error {
		var arguments refund
		err := json.Unmarshal(a.Arguments, &arguments)
		held[arguments.Ticket] = append(held[arguments.Ticket], stored{a.ID, a.Status})
		return err
	})
	return held, err
}

// collect reads what Twokey holds at the end, to be held against what it acknowledged.
func (r *rig) collect(ctx context.Context) (err error) {
	r.record.stored, err = r.storedActions(ctx)
	if err != nil {
		return err
	}
	r.record.storedVotes = map[storedVote]bool{}
	return readAll(ctx, r, func(ctx context.Context, c *client.Client, cursor string) (*api.Page[api.Event], error) {
		return c.Events(ctx, "", cursor)
	}, func(e api.Event) error {
		var details audit.Details
		err := json.Unmarshal(e.Details, &details)
		if audit.Type(e.Type) == audit.VoteCast {
			voter, _, _ := strings.Cut(strings.TrimPrefix(e.Actor, "person:"), "@")
			r.record.storedVotes[storedVote{e.Action, details.Revision, voter, details.Vote}] = true
		}
		return err
	})
}

func readAll[Item any](
	ctx context.Context, r *rig, read func(context.Context, *client.Client, string) (*api.Page[Item], error), keep func(Item) error,
) error {
	for cursor := new(""); cursor != nil; {
		bounded, cancel := context.WithTimeout(ctx, patience)
		page, err := call(bounded, r, auditor, func(ctx context.Context, c *client.Client) (*api.Page[Item], error) { return read(ctx, c, *cursor) })
		cancel()
		if err != nil {
			return err
		}
		for _, item := range page.Items {
			if err := keep(item); err != nil {
				return err
			}
		}
		cursor = page.NextCursor
	}
	return nil
}
