package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
)

const (
	// recoveryTarget is how soon stranded work must have ended, and answerTarget how soon a request must be answered in an outage.
	recoveryTarget = 20 * time.Second
	answerTarget   = time.Second
	// batch is how many actions a scenario needs in each state.
	batch = 10
)

// finding is a measurement beside its target.
type finding struct {
	text string
	met  bool
}

type scenario struct {
	name            string
	distributedOnly bool
	run             func(*rig, context.Context) (finding, error)
}

var scenarios = []scenario{
	{"a killed worker", false, (*rig).killedWorker},
	{"a wiped Redis", true, (*rig).wipedRedis},
	{"Redis down", true, (*rig).redisDown},
	{"PostgreSQL down", true, (*rig).postgresDown},
	{"the shop down", false, (*rig).shopDown},
	{"a rolling restart", false, (*rig).rollingRestart},
}

// Scenarios measures how a deployment comes through one fault at a time, and holds it to the same rules as Storm.
func Scenarios(ctx context.Context, setup Setup) error {
	fmt.Fprintf(setup.Out, "== %s, one fault at a time\n", setup.deployment())
	var missed error
	record, err := stage(ctx, setup, func(r *rig) error {
		for _, s := range scenarios {
			if s.distributedOnly && !setup.Distributed {
				continue
			}
			bounded, cancel := context.WithTimeout(ctx, patience)
			found, err := s.run(r, bounded)
			if cancel(); err != nil {
				return fmt.Errorf("%s: %w", s.name, err)
			}
			verdict := "met"
			if !found.met {
				verdict, missed = "MISSED", errors.Join(missed, fmt.Errorf("%s: %s", s.name, found.text))
			}
			fmt.Fprintf(setup.Out, "  %-8s %-18s %s\n", verdict, s.name, found.text)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(missed, check(record).err())
}

// plain returns refunds that have an order each.
func (r *rig) plain(n, amount int, using tool) (plays []*play) {
	for range n {
		p := r.newPlay("", amount, using, 0)
		p.ownOrder()
		plays = append(plays, p)
	}
	return plays
}

func each(plays []*play, do func(*play)) {
	var group sync.WaitGroup
	for _, p := range plays {
		group.Go(func() { do(p) })
	}
	group.Wait()
}

// halfApproved returns refunds that lack only fay's approval.
func (r *rig) halfApproved(ctx context.Context, n int) ([]*play, error) {
	plays := r.plain(n, reviewed, tool{})
	each(plays, func(p *play) {
		inReview(func(p *play, ctx context.Context, r *review) { p.approve(ctx, r, "sam") })(p, ctx)
	})
	if slices.ContainsFunc(plays, func(p *play) bool { return len(p.reviews) == 0 }) {
		return nil, errors.New("an action did not reach review")
	}
	return plays, nil
}

// recovery waits for stranded actions, which must all succeed by themselves.
func recovery(ctx context.Context, stranded []*play, since time.Time) finding {
	each(stranded, func(p *play) { p.finish(ctx) })
	took := time.Since(since)
	succeeded := count(stranded, func(p *play) bool { return p.end == api.StatusSucceeded && !p.wasUnknown })
	return finding{
		fmt.Sprintf("%d of %d stranded actions succeeded within %.1f s (at most %s)", succeeded, len(stranded), took.Seconds(), recoveryTarget),
		succeeded == len(stranded) && took <= recoveryTarget,
	}
}

// hold starts something, and returns once the shop holds a request at the given moment.
func (r *rig) hold(ctx context.Context, at moment, start func()) (caller *member, release func(), err error) {
	trap := r.shop.trap(at, "")
	start()
	name := trap.await(ctx, patience)
	i := slices.IndexFunc(r.workers, func(m *member) bool { return m.name == name })
	if i < 0 {
		trap.release()
		return nil, nil, errors.New("no request reached the shop")
	}
	return r.workers[i], trap.release, nil
}

// probe tries each action's next request once, and returns how many got the status and the slowest answer.
func probe(ctx context.Context, plays []*play, status int) (matched int, slowest time.Duration) {
	for _, p := range plays {
		caller, request := p.agent, p.submission
		if len(p.reviews) > 0 {
			caller, request = "fay", p.ballot(p.reviews[0], "fay", api.Approve)
		}
		sent := time.Now()
		a, err := once(ctx, p.rig, caller, request)
		slowest = max(slowest, time.Since(sent))
		problem, refused := errors.AsType[*api.Problem](err)
		if err == nil {
			p.id = a.ID
		}
		if (err == nil && status == http.StatusOK) || (refused && problem.Status == status) {
			matched++
		}
	}
	return matched, slowest
}
