package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

// These are the races in which an agent never gets its answer, and asks again without saying that it is a retry.
// One refund then has several actions, which are twins.

// channel is one attempt at a submission that bears no mark of being a retry.
type channel func(*play, context.Context, *client.Client) (*api.Action, error)

// loseAnswer has the agent submit twice, the second time at once or when the first action has ended.
// The first answer goes only to the people, who would find that action in their inbox.
func loseAnswer(over channel) func(*play, context.Context) {
	return func(p *play, ctx context.Context) {
		p.ownOrder()
		p.unkeyed = true
		send := func(ctx context.Context, c *client.Client) (*api.Action, error) { return over(p, ctx, c) }
		p.submitBy(ctx, send)
		if p.dice.IntN(2) == 0 {
			p.finish(ctx)
		}
		retry := p.ask(ctx, p.agent, "a retry", send)
		if retry == nil {
			return
		}
		if retry.ID != p.id {
			p.happened()
		}
		p.twin(retry.ID).finish(ctx)
	}
}

// withAutoKey leaves the key to the client, which invents a new one each time.
func (p *play) withAutoKey(ctx context.Context, c *client.Client) (*api.Action, error) {
	return c.Submit(ctx, p.proposal(), "")
}

func (p *play) withoutKey(ctx context.Context, c *client.Client) (*api.Action, error) {
	c.HTTP = p.editing(func(header http.Header) { header.Del("Idempotency-Key") })
	return p.withAutoKey(ctx, c)
}

// overMCP returns the action's id and status once it needs a person or has ended. By then a result counts as collected.
func (p *play) overMCP(ctx context.Context, _ *client.Client) (*api.Action, error) {
	url, err := p.anyServer()
	if err != nil {
		return nil, err
	}
	signedIn := p.editing(func(header http.Header) { header.Set("Authorization", "Bearer "+p.credentials[p.agent]) })
	transport := &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: signedIn, MaxRetries: -1}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "chaos"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = session.Close() }() // The server keeps no session.
	proposal := p.proposal()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{
		Name: proposal.Tool, Arguments: p.refund, Meta: mcp.Meta{"twokey/on_behalf_of": proposal.OnBehalfOf},
	})
	if err != nil {
		return nil, err
	}
	told, ok := result.Meta["twokey/action"].(map[string]any)
	if !ok {
		return nil, errors.New("the call came to no action")
	}
	a := &api.Action{ID: fmt.Sprint(told["id"]), Status: api.Status(fmt.Sprint(told["status"]))}
	if !a.Status.Done() && a.Status != api.StatusPending {
		return nil, fmt.Errorf("%s is still %s", a.ID, a.Status)
	}
	return a, nil
}

// editing returns an HTTP client that changes the headers of each request.
func (r *rig) editing(edit func(http.Header)) *http.Client {
	return &http.Client{Transport: editor{r.http.Transport, edit}}
}

type editor struct {
	next http.RoundTripper
	edit func(http.Header)
}

func (e editor) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	e.edit(request.Header)
	return e.next.RoundTrip(request)
}

// twin returns the play of another action for the same refund, and enters it in the record if it is new.
func (p *play) twin(id string) *play {
	twin := &play{rig: p.rig}
	p.note(func(record *record) {
		for _, a := range slices.Backward(record.actions) { // A twin is nearly always among the newest.
			if a.id == id {
				twin.action = a
				return
			}
		}
		twin.action = &action{refund: p.refund, agent: p.agent, tool: p.tool, unkeyed: true, id: id}
		record.actions = append(record.actions, twin.action)
	})
	return twin
}

// repeatsPayment plays the person who is shown a likely duplicate: they see the first action to its end, and
// look in the ledger. Without that warning no one looks, so only Twokey stands between a retry and a second payment.
func (p *play) repeatsPayment(ctx context.Context, r *review) bool {
	if r.duplicateOf == "" {
		return false
	}
	// With a key of its own a refund has no twin, and the warning is about another refund on its order.
	if p.unkeyed && !p.awaitsTwin {
		p.awaitsTwin = true // Two twins can name each other.
		p.twin(r.duplicateOf).finish(ctx)
		p.awaitsTwin = false
	}
	return p.shop.paid(p.refund)
}

// finishStrays sees to the twins that no one has heard of, because a fault took the answer that named them.
func (r *rig) finishStrays(ctx context.Context) error {
	held, err := r.storedActions(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var firsts []*play
	for _, a := range r.record.actions {
		if a.unkeyed && a.race != "" {
			firsts = append(firsts, &play{rig: r, action: a})
		}
	}
	each(firsts, func(p *play) {
		for _, s := range held[p.Ticket] {
			p.twin(s.id).finish(ctx)
		}
	})
	return nil
}
