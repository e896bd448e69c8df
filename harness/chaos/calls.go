package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/client"
)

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

// expect notes any refusal but those that losing a race can bring.
func (r *rig) expect(ctx context.Context, what string, err error, codes ...api.ProblemCode) {
	if err != nil && ctx.Err() == nil && !slices.Contains(codes, api.ProblemCodeOf(err)) {
		r.mishap(fmt.Errorf("%s was refused as %s: %w", what, string(api.ProblemCodeOf(err)), err))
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
