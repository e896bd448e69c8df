package approvals

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const (
	// blockedRecheck covers a lost wake-up: normally the blocker enqueues the next in line as it leaves.
	blockedRecheck = 5 * time.Second
	// releaseTimeout bounds a courtesy. If it fails, the lease lapses by itself.
	releaseTimeout = 2 * time.Second
)

// hold names a worker's lease on an action.
type hold struct{ actionID, lease string }

// lease gives the action to this worker, or keeps it there, for the given time.
func (c *change) lease(token string, length time.Duration) {
	c.rest(c.now.Add(length))
	c.action.Lease = token
}

// takeLease returns the approved action leased, with its targets held, or nil if it is not its turn.
// Waiting occupies no worker.
func (w *Worker) takeLease(ctx context.Context, id string) (*models.Action, error) {
	token := rand.Text()
	var paused *models.Answer[models.Pause]
	first := prelude{locks: sharePolicy, reads: func(c *change) {
		c.askClaims()
		paused = models.Select[models.Pause](c.tx.DB, "LIMIT 1")
	}}
	action, err := w.changeAfter(ctx, id, audit.System, first, func(c *change) error {
		a := c.action
		if err := c.expireIfLate(); err != nil || a.Status != api.StatusApproved || a.Held() || c.now < a.BusyUntil {
			return err
		}
		pause, err := paused.First()
		if pause != nil {
			pause, err = store.AskPause(c.tx.DB, a).First()
		}
		if err != nil {
			return err
		}
		if pause != nil {
			return c.holdFor(pause)
		}
		blocker, err := c.holdClaims()
		if err != nil {
			return err
		}
		c.announce, a.BlockedBy = blocker != a.BlockedBy, blocker
		if blocker != "" {
			a.DueAt, c.dirty = c.now.Add(blockedRecheck), true
			return nil
		}
		c.lease(token, w.timing.Lease)
		return nil
	})
	if err != nil || action.Lease != token {
		return nil, err
	}
	return action, nil
}

// keepLease renews the action's lease until stop is called. It outlives ctx, as a call under way does.
func (w *Worker) keepLease(ctx context.Context, held hold) (stop func()) {
	// A renewal is of no party, so that it never waits behind its agent's other writes.
	ctx, cancel := context.WithCancel(models.AsParty(context.WithoutCancel(ctx), ""))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for periodic.Sleep(ctx, w.timing.Lease/3) {
			err := w.store.DB.Write(ctx, func(tx *models.Tx) error {
				now, err := tx.Now()
				if err != nil {
					return err
				}
				until := now.Add(w.timing.Lease)
				tx.Queue("UPDATE actions SET busy_until = ?, due_at = ? WHERE id = ? AND lease = ?", until, until, held.actionID, held.lease)
				return nil
			})
			if err != nil && ctx.Err() == nil {
				w.log.Warn("cannot renew a lease", "action", held.actionID, "error", err)
			}
		}
	})
	return func() {
		cancel()
		renewer.Wait()
	}
}

// giveBack ends a lease under which nothing was sent, so that the action need not wait for it to lapse.
func (w *Worker) giveBack(ctx context.Context, held hold) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, err := w.change(ctx, held.actionID, audit.System, func(c *change) error {
		a := c.action
		if a.Lease != held.lease {
			return nil
		}
		if a.Status == api.StatusRunning {
			c.forgetCall()
			if err := c.move(api.StatusApproved, cause{detail: "The worker stopped before it sent anything."}); err != nil {
				return err
			}
		}
		c.rest(0)
		a.DueAt = c.now.Add(store.RedeliverAfter)
		return nil
	})
	return err
}

// sharePolicy keeps a publication, a pause and a resumption from coming between a change's reads and its commit.
func sharePolicy(tx *models.Tx) { tx.LockShared(store.PolicyLock) }
