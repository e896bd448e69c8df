package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/models"
)

const (
	idlePending    = 100_000
	scrapeInterval = 15 * time.Second
)

// idle gives every chore the most to look through: each action is about to expire, and has had its reminder.
func idle(ctx context.Context, setup Setup) error {
	pending, scrapes := setup.scaled(idlePending), setup.scaled(3)
	fmt.Fprintf(setup.Out, "%d pending, with reminders and retention on, an inbox open, and metrics read every %s.\n", pending, scrapeInterval)
	return officePlan.onEach(ctx, setup, func(r *rig) error {
		session, err := r.signIn(ctx, "sam@example.com", "--role", "reviewer", "--group", "support")
		if err != nil {
			return err
		}
		metrics, err := throwaway.FreeAddress(ctx)
		if err != nil {
			return err
		}
		r.Env = append(r.Env, "TWOKEY_RETENTION=720h")
		if err := r.fillQueue(ctx, pending, "--metrics-listen", metrics); err != nil {
			return err
		}
		inbox, err := r.openTab(ctx, session, "")
		if err != nil {
			return err
		}
		defer inbox.conn.Close()
		go inbox.follow(nil)

		own, database, err := r.cpuTimes()
		began := time.Now()
		for range scrapes {
			_, _, scrapeErr := fetchPage(ctx, "http://"+metrics+"/metrics", nil, fmt.Sprintf(`status="pending",tool="refund"} %d`, pending+1))
			err = errors.Join(err, scrapeErr, pauseFor(ctx, scrapeInterval))
		}
		ownAfter, databaseAfter, afterErr := r.cpuTimes()
		if err := errors.Join(err, afterErr); err != nil {
			return err
		}
		share := func(used time.Duration) float64 { return 100 * used.Seconds() / time.Since(began).Seconds() }
		r.judge("server and worker, of a core", fmt.Sprintf("%.1f%%", share(ownAfter-own)), "under 10%", share(ownAfter-own) < 10)
		if r.Postgres != nil {
			r.note("the database itself, of a core", fmt.Sprintf("%.1f%%", share(databaseAfter-database)))
		}
		return nil
	})
}

// fillQueue clones a real pending action, and starts the programs again.
func (r *rig) fillQueue(ctx context.Context, pending int, serverArgs ...string) error {
	template, err := r.propose(ctx, r.key(0), officeRefund(firstTemplateOrder, 500, "USD"), api.StatusPending)
	if err != nil {
		return err
	}
	now := time.Now()
	_, err = r.grow(ctx, cloning{
		templates: []string{template.ID}, end: pending, before: now.Add(-time.Hour), gap: 20 * time.Hour / time.Duration(pending),
		also:       columns{"review_by": fmt.Sprintf("%d + CAST(c.new_order AS BIGINT)", models.InstantOf(now.Add(50*time.Minute)))},
		afterwards: []string{"INSERT INTO reminders SELECT id, 1 FROM clones"},
	}, serverArgs...)
	return err
}
