// Package notifier decides who hears of an action. It adds nothing to a decision's transaction:
// it follows the audit log, queues a delivery for each recipient, and words it when it is sent.
package notifier

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

const (
	// giveUpAfter ends a delivery that a backlog or Retry-After has kept from using up its attempts.
	giveUpAfter    = 48 * time.Hour
	keepDeliveries = max(7*24*time.Hour, policy.LongestCheckpointPeriod)
)

// Pace sets how often a notifier sends.
type Pace struct {
	// Tick is how often it looks for news, and for what is due.
	Tick time.Duration
	// Quiet is the rest after a mail or a Slack message. What comes meanwhile becomes one digest.
	Quiet time.Duration
	// Retry holds the pause before each further attempt.
	Retry []time.Duration
}

// DefaultPace returns the pace of a real deployment.
func DefaultPace() Pace {
	return Pace{Tick: 500 * time.Millisecond, Quiet: time.Minute, Retry: []time.Duration{
		5 * time.Second, 30 * time.Second, 2 * time.Minute, 10 * time.Minute, 30 * time.Minute, time.Hour, 4 * time.Hour, 8 * time.Hour,
	}}
}

// Notifier tells people and programs what the policy's routes ask for. Any number may run against one database.
type Notifier struct {
	store     *store.Store
	db        *models.DB
	audit     *audit.Log
	directory *auth.Directory
	log       *slog.Logger
	sender    *notify.Sender
	pace      Pace

	couriers    couriers
	prunedAt    time.Time
	warnOfLinks sync.Once
	// checkpointsQueued spares the database a write on every tick.
	checkpointsQueued []models.Delivery
}

// New returns a notifier of a store's actions.
func New(stored *store.Store, sender *notify.Sender, pace Pace, log *slog.Logger) *Notifier {
	return &Notifier{
		store: stored, db: stored.DB, audit: stored.Audit, directory: auth.New(stored.DB, stored.Audit),
		log: log, sender: sender, pace: pace, couriers: couriers{busy: map[string]map[string]bool{}},
	}
}

// Run works until ctx ends, and returns once the attempts under way have been recorded.
func (n *Notifier) Run(ctx context.Context) error {
	defer n.couriers.out.Wait()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return periodic.Repeat(ctx, n.log, n.pace.Tick, "queue notifications", n.gatherNews) })
	group.Go(func() error {
		return periodic.Repeat(ctx, n.log, n.pace.Tick, "queue reminders", periodic.Sparingly(n.remind))
	})
	group.Go(func() error { return periodic.Repeat(ctx, n.log, n.pace.Tick, "send notifications", n.dispatch) })
	return group.Wait()
}

// Gather queues the deliveries that have become due, and clears away old ones.
func (n *Notifier) Gather(ctx context.Context) error {
	newsErr := n.gatherNews(ctx)
	_, err := n.remind(ctx)
	return errors.Join(newsErr, err)
}

func (n *Notifier) gatherNews(ctx context.Context) error {
	inForce, err := n.store.Policy(ctx)
	if err != nil {
		return err
	}
	if err := n.queueCheckpoints(ctx, inForce.Notifications.Checkpoints); err != nil {
		return err
	}
	if len(inForce.Notifications.Routes) == 0 && inForce.Notifications.MailChannel() == "" {
		return errors.Join(n.stopFollowing(ctx), n.prune(ctx))
	}
	if !n.sender.HasLinks() {
		n.warnOfLinks.Do(func() {
			n.log.Warn("notifications have no links", "remedy", "Set TWOKEY_BASE_URL for this worker, as for the server.")
		})
	}
	return errors.Join(n.follow(ctx, inForce), n.prune(ctx))
}

// prune runs once an hour. It keeps the rows of a pending action, since they say who has been told.
func (n *Notifier) prune(ctx context.Context) error {
	if time.Since(n.prunedAt) < time.Hour {
		return nil
	}
	n.prunedAt = time.Now()
	return n.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock("notifications")
		now, err := tx.Now()
		if err != nil {
			return err
		}
		const settled = "NOT EXISTS (SELECT 1 FROM actions WHERE actions.id = action_id AND finished_at = 0)"
		return errors.Join(
			tx.Exec("UPDATE deliveries SET state = 'failed', tried_at = ?, fault = ? WHERE state = 'queued' AND created_at < ?",
				now, "It could not be sent within two days.", now.Add(-giveUpAfter)).Error,
			tx.Exec("DELETE FROM deliveries WHERE tried_at < ? AND state <> 'queued' AND "+settled, now.Add(-keepDeliveries)).Error,
			tx.Exec("DELETE FROM reminders WHERE "+settled).Error,
			tx.Exec("DELETE FROM lanes WHERE busy_until < ?", now.Add(-keepDeliveries)).Error,
		)
	})
}
