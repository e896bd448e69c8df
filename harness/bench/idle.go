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
	pending, scrapes := setup.scaled(idlePending), max(setup.scaled(3), 1)
	fmt.Fprintf(setup.Out, "%d pending, with reminders and retention on, an inbox open, and metrics read every %s.\n", pending, scrapeInterval)
	return inEachOffice(ctx, setup, func(o *office) error {
		session, err := o.signIn(ctx, "sam@example.com", "--role", "reviewer", "--group", "support")
		if err != nil {
			return err
		}
		metrics, err := throwaway.FreeAddress(ctx)
		if err != nil {
			return err
		}
		o.Env = append(o.Env, "TWOKEY_RETENTION=720h")
		if err := o.fillQueue(ctx, pending, "--metrics-listen", metrics); err != nil {
			return err
		}
		inbox, err := o.openTab(ctx, session, "")
		if err != nil {
			return err
		}
		defer inbox.follow(nil)()

		own, database, err := o.cpuTimes()
		began := time.Now()
		for range scrapes {
			_, _, scrapeErr := fetchPage(ctx, "http://"+metrics+"/metrics", nil, fmt.Sprintf(`status="pending",tool="refund"} %d`, pending+1))
			err = errors.Join(err, scrapeErr, pauseFor(ctx, scrapeInterval))
		}
		ownAfter, databaseAfter, afterErr := o.cpuTimes()
		if err := errors.Join(err, afterErr); err != nil {
			return err
		}
		share := func(used time.Duration) float64 { return 100 * used.Seconds() / time.Since(began).Seconds() }
		setup.judge(o.name+": server and worker, of a core", fmt.Sprintf("%.1f%%", share(ownAfter-own)), "under 10%", share(ownAfter-own) < 10)
		if o.Postgres != nil {
			setup.note(o.name+": the database itself, of a core", fmt.Sprintf("%.1f%%", share(databaseAfter-database)))
		}
		return nil
	})
}

// fillQueue clones a real pending action, and starts the programs again.
func (o *office) fillQueue(ctx context.Context, pending int, serverArgs ...string) error {
	template, err := o.park(ctx, 0, officeRefund(firstTemplateOrder, 500, "USD"), api.StatusPending)
	if err != nil {
		return err
	}
	now := time.Now()
	deadline := columns{"review_by": fmt.Sprintf("%d + CAST(c.new_order AS BIGINT)", models.InstantOf(now.Add(50*time.Minute)))}
	return inTurn(
		o.stop,
		func() error {
			return o.planClones(ctx, []string{template.ID}, 0, pending, now.Add(-time.Hour), 20*time.Hour/time.Duration(pending))
		},
		func() error { return o.cloneActions(ctx, deadline) },
		func() error { return o.exec(ctx, "INSERT INTO reminders SELECT id, 1 FROM clones") },
		func() error { return o.settle(ctx) },
		func() error { return o.start(ctx, serverArgs...) },
		func() error { return o.awaitSegments(ctx) },
	)
}

// cpuTimes returns what the programs have used, and what PostgreSQL has with all its processes.
func (o *office) cpuTimes() (own, database time.Duration, err error) {
	used, err := usageOf(o.processes...)
	if err != nil || o.Postgres == nil {
		return used.cpu, 0, err
	}
	database, err = familyCPU(o.Postgres.PID())
	return used.cpu, database, err
}
