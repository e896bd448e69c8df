package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

const (
	openSockets   = 1000
	tabsAPerson   = 4
	socketBacklog = 200
	stalledTabs   = 10
	// socketPhase outlasts the time for which the server waits on a stalled socket.
	socketPhase = 20 * time.Second
	// socketRest is the time from one action's rejection to the next submission.
	socketRest   = 100 * time.Millisecond
	socketTarget = 250 * time.Millisecond
)

func sockets(ctx context.Context, setup Setup) error {
	people := max(setup.scaled(openSockets)/tabsAPerson, stalledTabs)
	fmt.Fprintf(setup.Out, "%d reviewers with %d tabs each, every tab on one of %d pending cards. Each new action goes to all, and is then rejected.\n",
		people, tabsAPerson, socketBacklog)
	return officePlan.onEach(ctx, setup, func(r *rig) error {
		sessions, err := r.crowd(ctx, people)
		if err != nil {
			return err
		}
		cards, err := r.backlog(ctx, socketBacklog)
		if err != nil {
			return err
		}
		probe := rowProbe{rig: r, tabs: people * tabsAPerson}
		probe.arrivals = make(chan rowArrival, 10*probe.tabs)
		closers := make([]func(), probe.tabs)
		defer closeTabs(closers)
		var opening errgroup.Group
		opening.SetLimit(100)
		for i := range closers {
			opening.Go(func() error {
				tab, err := r.openTab(ctx, sessions[i%people], cards[i%len(cards)])
				if err == nil {
					closers[i] = tab.follow(probe.arrivals)
				}
				return err
			})
		}
		if err := opening.Wait(); err != nil {
			return err
		}
		if err := probe.measure(ctx, fmt.Sprintf("%d sockets", probe.tabs)); err != nil {
			return err
		}
		used, err := usageOf(r.programs...)
		if err != nil {
			return err
		}
		r.note("peak resident size of the programs", megabytes(used.peakBytes))

		closeTabs(closers[:stalledTabs])
		probe.tabs -= stalledTabs
		stop := r.stallTabs(ctx, sessions[:stalledTabs], cards)
		err = probe.measure(ctx, fmt.Sprintf("%d of them stalled", stalledTabs))
		dropped := stop()
		r.judge("stalled until the server gave them up", fmt.Sprint(dropped), "all, or the figures above prove less", dropped == stalledTabs)
		return err
	})
}

func closeTabs(closers []func()) {
	for _, closeTab := range closers {
		if closeTab != nil {
			closeTab()
		}
	}
}

// crowd copies a reviewer and their session, to spare hashing a password for each. Half are in finance.
func (r *rig) crowd(ctx context.Context, people int) (sessions []*http.Cookie, err error) {
	first, err := r.signIn(ctx, "sam@example.com", "--role", "reviewer", "--group", "support")
	for i := 0; i < people && err == nil; i++ {
		id, secret := fmt.Sprintf("'person_%d'", i), rand.Text()
		groups := []string{`'["support"]'`, `'["support","finance"]'`}[i%2]
		err = errors.Join(
			r.copyRows(ctx, "people", columns{"id": id, "email": id + " || '@example.com'", "group_names": groups}, "people AS t WHERE email = 'sam@example.com'"),
			r.copyRows(ctx, "credentials", columns{"hash": "'" + canon.DigestBytes([]byte(secret)) + "'", "person_id": id},
				"credentials AS t WHERE hash = '"+canon.DigestBytes([]byte(first.Value))+"'"),
		)
		sessions = append(sessions, &http.Cookie{Name: first.Name, Value: secret})
	}
	return sessions, err
}

// stallTabs opens a tab for each session that never reads. stop counts those on which the server was blocked.
func (r *rig) stallTabs(ctx context.Context, sessions []*http.Cookie, rows []string) (stop func() int64) {
	ctx, cancel := context.WithCancel(ctx)
	var stalling sync.WaitGroup
	var dropped atomic.Int64
	for _, session := range sessions {
		stalling.Go(func() {
			began := time.Now()
			// One that is dropped at once was refused, and never stalled.
			if tab, err := r.dial(ctx, session); err == nil && tab.stall(ctx, rows) && time.Since(began) > socketPhase/4 {
				dropped.Add(1)
			}
		})
	}
	return func() int64 {
		cancel()
		stalling.Wait()
		return dropped.Load()
	}
}

// rowProbe times one action after another, from before its submission until its row is in each tab.
type rowProbe struct {
	*rig
	tabs     int
	arrivals chan rowArrival
	sent     int
}

func (p *rowProbe) measure(ctx context.Context, phase string) error {
	before, err := usageOf(p.programs...)
	if err != nil {
		return err
	}
	var samples []time.Duration
	for began := time.Now(); time.Since(began) < socketPhase; {
		more, err := p.once(ctx)
		if err = errors.Join(err, pauseFor(ctx, socketRest)); err != nil {
			return err
		}
		samples = append(samples, more...)
	}
	p.note(fmt.Sprintf("submit to row, %s, median of %d", phase, len(samples)), millis(percentile(samples, 50)))
	p.judgeTime(fmt.Sprintf("submit to row, %s, 99th percentile", phase), percentile(samples, 99), socketTarget)
	after, err := usageOf(p.programs...)
	p.note("the programs' CPU time for each action", millis((after.cpu-before.cpu)/time.Duration(len(samples)/p.tabs)))
	return err
}

func (p *rowProbe) once(ctx context.Context) (samples []time.Duration, err error) {
	p.sent++
	began, timeout := time.Now(), time.After(time.Minute)
	// A large refund has the nearest deadline, and so lands on the first page.
	action, err := p.propose(ctx, p.key(p.sent), officeRefund(firstTemplateOrder+p.sent, 2000, "USD"), api.StatusPending)
	for err == nil && len(samples) < p.tabs {
		select {
		case arrival := <-p.arrivals:
			if arrival.id == action.ID {
				samples = append(samples, arrival.at.Sub(began))
			}
		case <-timeout:
			err = fmt.Errorf("a row came to only %d of %d tabs", len(samples), p.tabs)
		}
	}
	if err == nil {
		_, err = p.client(p.tokens[0]).Vote(ctx, action.ID, api.Ballot{Vote: api.Reject, ReviewDigest: action.ReviewDigest, Comment: "Only a probe."})
	}
	return samples, err
}
