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

// killedWorker strands one action in its last read, and one in its call.
func (r *rig) killedWorker(ctx context.Context) (finding, error) {
	stranded, err := r.halfApproved(ctx, 1)
	if err != nil {
		return finding{}, err
	}
	stranded = append(stranded, r.plain(1, allowed, tool{idempotent: true})...)
	calling, releaseCall, err := r.hold(ctx, afterEffect, func() { stranded[1].submit(ctx) })
	if err != nil {
		return finding{}, err
	}
	defer releaseCall()
	reading, releaseRead, err := r.hold(ctx, duringRead, func() { stranded[0].approve(ctx, stranded[0].reviews[0], "fay") })
	if err != nil {
		return finding{}, err
	}
	defer releaseRead()
	killed, victims := time.Now(), slices.Compact([]*member{calling, reading})
	for _, m := range victims {
		err = errors.Join(err, m.kill())
	}
	for _, m := range victims {
		err = errors.Join(err, m.restart(ctx))
	}
	return recovery(ctx, stranded, killed), err
}

// wipedRedis stops the workers first, so that the jobs are sure to be in Redis.
func (r *rig) wipedRedis(ctx context.Context) (_ finding, err error) {
	stranded, err := r.halfApproved(ctx, batch)
	if err != nil {
		return finding{}, err
	}
	for _, m := range r.workers {
		err = errors.Join(err, m.terminate()())
	}
	each(stranded, func(p *play) { p.approve(ctx, p.reviews[0], "fay") })
	fresh := r.plain(batch, allowed, tool{})
	each(fresh, func(p *play) { p.submit(ctx) })
	pause(ctx, 250*time.Millisecond) // Jobs are sent after the reply.
	wiped := time.Now()
	err = errors.Join(err, r.wipeRedis(ctx))
	for _, m := range r.workers {
		err = errors.Join(err, m.restart(ctx))
	}
	return recovery(ctx, append(stranded, fresh...), wiped), err
}

func (r *rig) redisDown(ctx context.Context) (finding, error) {
	plays, err := r.halfApproved(ctx, batch)
	if err != nil {
		return finding{}, err
	}
	plays = append(plays, r.plain(batch, allowed, tool{})...)
	if err := r.stage.Redis.Halt(); err != nil {
		return finding{}, err
	}
	accepted, slowest := probe(ctx, plays, http.StatusOK)
	pause(ctx, 3*time.Second) // By now the jobs are lost.
	if err := insist(ctx, r.stage.Redis.Resume); err != nil {
		return finding{}, err
	}
	after := recovery(ctx, plays, time.Now())
	return finding{
		fmt.Sprintf("%d of %d submissions and votes accepted, the slowest in %d ms; once it was back, %s", accepted, len(plays), slowest.Milliseconds(), after.text),
		accepted == len(plays) && slowest <= answerTarget && after.met,
	}, nil
}

// postgresDown stops the database between an action's last read and its commit.
func (r *rig) postgresDown(ctx context.Context) (finding, error) {
	plays, err := r.halfApproved(ctx, batch)
	if err != nil {
		return finding{}, err
	}
	poised := plays[0]
	_, release, err := r.hold(ctx, duringRead, func() { poised.approve(ctx, poised.reviews[0], "fay") })
	if err != nil {
		return finding{}, err
	}
	before := len(r.shop.effects())
	err = r.stage.Postgres.Halt()
	if release(); err != nil {
		return finding{}, err
	}
	plays = append(plays, r.plain(batch, allowed, tool{})...)
	refused, slowest := probe(ctx, plays, http.StatusServiceUnavailable)
	pause(ctx, 3*time.Second)
	ran := len(r.shop.effects()) - before
	if err := insist(ctx, r.stage.Postgres.Resume); err != nil {
		return finding{}, err
	}
	back := time.Now()
	each(plays[1:batch], func(p *play) { p.approve(ctx, p.reviews[0], "fay") })
	each(plays[batch:], func(p *play) { p.submit(ctx) })
	after := recovery(ctx, plays, back)
	return finding{
		fmt.Sprintf("%d of %d requests got 503, the slowest in %d ms, and %d ran; once it was back, %s", refused, len(plays), slowest.Milliseconds(), ran, after.text),
		refused == len(plays) && slowest <= answerTarget && ran == 0 && after.met,
	}, nil
}

// shopDown refuses every connection for most of the run window of some approved actions.
func (r *rig) shopDown(ctx context.Context) (finding, error) {
	const outage = runWithin - calm
	plays, err := r.halfApproved(ctx, batch)
	if err != nil {
		return finding{}, err
	}
	if err := r.shop.front.shut(); err != nil {
		return finding{}, err
	}
	back := time.Now().Add(outage)
	each(plays, func(p *play) { p.approve(ctx, p.reviews[0], "fay") })
	pause(ctx, time.Until(back))
	if err := r.shop.front.reopen(ctx); err != nil {
		return finding{}, err
	}
	after := recovery(ctx, plays, back)
	return finding{fmt.Sprintf("for %s of a run window of %s; once it was back, %s", outage, runWithin, after.text), after.met}, nil
}

// rollingRestart sends SIGTERM to each process in turn, under load, while the shop holds a call that cannot be sent again.
func (r *rig) rollingRestart(ctx context.Context) (_ finding, err error) {
	loading, enough := context.WithCancel(ctx)
	defer enough()
	lanes := make([][]*play, 16)
	var load sync.WaitGroup
	for i := range lanes {
		load.Go(func() {
			for loading.Err() == nil {
				p := r.plain(1, []int{allowed, reviewed}[i%2], tool{})[0]
				lanes[i] = append(lanes[i], p)
				p.submit(ctx)
				p.finish(ctx)
			}
		})
	}
	const rounds = 3
	for _, m := range slices.Repeat(r.members, rounds) {
		trap := r.shop.trap(beforeEffect, m.caller())
		if trap.await(ctx, recoveryTarget) == "" {
			err = errors.Join(err, fmt.Errorf("no call was under way for the restart of %s", m.name))
		}
		wait := m.terminate()
		pause(ctx, 250*time.Millisecond)
		trap.release()
		err = errors.Join(err, wait(), m.restart(ctx))
	}
	enough()
	load.Wait()
	plays := slices.Concat(lanes...)
	unknown := count(plays, func(p *play) bool { return p.wasUnknown })
	succeeded := count(plays, func(p *play) bool { return p.end == api.StatusSucceeded })
	return finding{
		fmt.Sprintf("%d restarts in mid-call; %d of %d actions succeeded, and %d were unknown", rounds*len(r.members), succeeded, len(plays), unknown),
		unknown == 0 && succeeded == len(plays),
	}, err
}
