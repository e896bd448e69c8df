package notifier

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

const (
	// laneLease outlasts any attempt, and so needs no renewing.
	laneLease          = 3 * notify.Timeout
	maxDigest          = 1000
	couriersPerChannel = 4
)

// couriers are a worker's attempts under way. Each channel has its own few, so a dead one holds up no other.
type couriers struct {
	sync.Mutex
	out sync.WaitGroup
	// busy holds the lanes in use, by channel.
	busy map[string]map[string]bool
}

func (c *couriers) send(channel, lane string, job func()) {
	c.Lock()
	defer c.Unlock()
	if c.busy[channel] == nil {
		c.busy[channel] = map[string]bool{}
	}
	if c.busy[channel][lane] || len(c.busy[channel]) == couriersPerChannel {
		return
	}
	c.busy[channel][lane] = true
	c.out.Go(func() {
		job()
		c.Lock()
		defer c.Unlock()
		delete(c.busy[channel], lane)
	})
}

// Flush starts the attempts that are due, and waits for them. It is not for use beside Run.
func (n *Notifier) Flush(ctx context.Context) error {
	defer n.couriers.out.Wait()
	return n.dispatch(ctx)
}

func (n *Notifier) dispatch(ctx context.Context) error {
	now, err := n.db.Now(ctx)
	if err != nil {
		return err
	}
	var due []models.Delivery
	err = n.db.Read(ctx).Select("channel, lane").Where("state = 'queued' AND due_at <= ?", now).
		Where("NOT EXISTS (SELECT 1 FROM lanes WHERE name = lane AND busy_until > ?)", now).
		Group("channel, lane").Order("MIN(due_at)").Find(&due).Error
	for _, d := range due {
		n.couriers.send(d.Channel, d.Lane, func() {
			for again := true; again && ctx.Err() == nil; {
				var err error
				if again, err = n.attempt(ctx, d.Channel, d.Lane); err != nil {
					n.log.Error("a notification was left half done, and will be tried again", "channel", d.Channel, "error", err)
				}
			}
		})
	}
	return err
}

// attempt sends a lane's next message, and reports whether another may follow at once.
func (n *Notifier) attempt(ctx context.Context, channelName, laneName string) (again bool, err error) {
	// Stopping must not cut it short, or the message would go twice.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), laneLease-notify.Timeout/2)
	defer cancel()
	inForce, err := n.store.Policy(ctx)
	if err != nil {
		return false, err
	}
	channel, exists := inForce.Notifications.Channel(channelName)
	limit, rest := maxDigest, n.pace.Quiet
	if channel.Webhook != nil {
		limit, rest = 1, 0
	}
	lane, due, err := n.lease(ctx, laneName, limit)
	if len(due) == 0 || err != nil {
		return false, err
	}
	live, message, err := n.messageFor(ctx, inForce.Notifications, due)
	if err != nil {
		return false, err
	}
	var failure *notify.Failure
	if exists && len(live) > 0 {
		message.ID, message.To = live[0].ID, live[0].Recipient
		failure, err = n.sendUnlessGone(ctx, channel, message)
		if err != nil {
			return false, err
		}
	} else {
		live = nil
	}
	switch {
	case failure != nil:
		n.log.Warn("a notification did not arrive", "channel", channelName, "action", live[0].ActionID, "cause", failure.Cause)
		rest = max(min(rest, n.pace.Retry[0]), failure.RetryAfter)
	case len(live) == 0 || live[0].IsTest() || live[0].Event == models.LinkMail || live[0].Event == models.CheckpointNotice:
		rest = 0
	}
	err = n.db.Write(ctx, func(tx *models.Tx) error { return n.settle(tx, lane, rest, due, live, failure) })
	return failure == nil && rest == 0 && err == nil, err
}

// sendUnlessGone leaves a webhook alone once it has answered 410, as Standard Webhooks asks, until a test reaches it.
func (n *Notifier) sendUnlessGone(ctx context.Context, channel policy.Channel, message notify.Message) (*notify.Failure, error) {
	if channel.Webhook == nil {
		return n.sender.Send(ctx, channel, message), nil
	}
	digest := canon.Digest("webhook", []any{channel.Name, channel.Webhook.URL})
	var gone bool
	if err := n.db.Read(ctx).Raw("SELECT EXISTS (SELECT 1 FROM gone_webhooks WHERE digest = ?)", digest).Scan(&gone).Error; err != nil {
		return nil, err
	}
	if gone && (len(message.Notices) > 0 || message.Checkpoint != "") {
		return &notify.Failure{
			Cause: "Not sent, since the server answered 410 Gone earlier. Once it is back, send a test to turn this webhook on again.", Permanent: true,
		}, nil
	}
	failure := n.sender.Send(ctx, channel, message)
	var statement string
	switch {
	case failure != nil && failure.Gone:
		statement = "INSERT INTO gone_webhooks (digest) VALUES (?) ON CONFLICT DO NOTHING"
	case failure == nil && gone:
		statement = "DELETE FROM gone_webhooks WHERE digest = ?"
	default:
		return failure, nil
	}
	return failure, n.db.Write(ctx, func(tx *models.Tx) error { return tx.Exec(statement, digest).Error })
}

// lease takes a lane that is free and has something due, and returns that.
func (n *Notifier) lease(ctx context.Context, name string, limit int) (lane models.Lane, due []models.Delivery, err error) {
	err = n.db.Write(ctx, func(tx *models.Tx) error {
		now, err := tx.Now()
		if err != nil {
			return err
		}
		lane = models.Lane{Name: name, Lease: rand.Text(), BusyUntil: now.Add(laneLease)}
		taken := tx.Exec(`INSERT INTO lanes (name, lease, busy_until) VALUES (?, ?, ?) ON CONFLICT (name)
			DO UPDATE SET lease = excluded.lease, busy_until = excluded.busy_until WHERE lanes.busy_until <= ?`, name, lane.Lease, lane.BusyUntil, now)
		if taken.RowsAffected == 0 {
			return taken.Error
		}
		err = tx.Where("state = 'queued' AND lane = ? AND due_at <= ?", name, now).Order("id").Limit(limit).Find(&due).Error
		if err != nil || len(due) > 0 {
			return err
		}
		return tx.Delete(&lane).Error
	})
	return lane, due, err
}

// messageFor words what is due in a lane, and returns the deliveries that the message stands for.
func (n *Notifier) messageFor(ctx context.Context, settings policy.Notifications, due []models.Delivery) (live []models.Delivery, message notify.Message, err error) {
	switch channel, _ := settings.Channel(due[0].Channel); {
	case due[0].IsTest():
		return due, message, nil
	case due[0].Event == models.AdminAlert:
		return n.wordAlerts(ctx, channel, due)
	case due[0].Event == models.PasskeyMail:
		live, message = wordNewPasskeys(channel, due)
		return live, message, nil
	case due[0].Event == models.CheckpointNotice:
		return n.wordCheckpoint(ctx, settings, due)
	case due[0].Event == models.LinkMail:
		return n.wordLink(ctx, channel, due)
	}
	live, message.Notices, err = n.stillWanted(ctx, settings, due)
	return live, message, err
}

// stillWanted keeps the deliveries that would be queued again now, and words them, with one notice for each action.
func (n *Notifier) stillWanted(ctx context.Context, settings policy.Notifications, due []models.Delivery) (live []models.Delivery, notices []notify.Notice, err error) {
	actions := map[string]*models.Action{}
	var all []news
	for _, d := range due {
		a, err := models.Find[models.Action](n.db.Read(ctx).Where("id = ?", d.ActionID))
		if err != nil {
			return nil, nil, err
		}
		if a != nil && stillIs(a, d.ActionStatus, d.Revision) {
			actions[a.ID], all = a, append(all, news{event: d.Event, action: a, occasion: d.Occasion})
		}
	}
	wanted, err := n.address(ctx, settings, all)
	wanted = slices.DeleteFunc(wanted, func(w models.Delivery) bool { return w.Lane != due[0].Lane })
	for _, d := range due {
		if !slices.ContainsFunc(wanted, func(w models.Delivery) bool { return w.Occasion == d.Occasion }) {
			continue
		}
		a := masking.Action(actions[d.ActionID])
		notices = slices.DeleteFunc(notices, func(earlier notify.Notice) bool { return earlier.Action.ID == a.ID })
		explanation, err := n.explain(ctx, *a)
		if err != nil {
			return nil, nil, err
		}
		notices = append(notices, notify.Notice{Event: d.Event, At: d.CreatedAt.Time(), Action: describe.Describe(a, ""), Explanation: explanation})
		live = append(live, d)
	}
	return live, notices, err
}

// explain words an action for people, who know whoever ended it by name as well as by address.
func (n *Notifier) explain(ctx context.Context, a models.Action) (string, error) {
	if a.DecidedBy == "" {
		return describe.Notice(&a), nil
	}
	decider, err := models.Find[models.Person](n.db.Read(ctx).Where("email = ?", a.DecidedBy))
	if decider != nil {
		a.DecidedBy = decider.Label()
	}
	return describe.Notice(&a), err
}

// settle records an attempt at the live deliveries, drops the rest of those due, and lets the lane rest.
func (n *Notifier) settle(tx *models.Tx, lane models.Lane, rest time.Duration, due, live []models.Delivery, failure *notify.Failure) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	if held := tx.Exec("UPDATE lanes SET lease = '', busy_until = ? WHERE name = ? AND lease = ?", now.Add(rest), lane.Name, lane.Lease); held.RowsAffected == 0 {
		return held.Error
	}
	// Those with as many attempts behind them fare alike.
	alike := map[int][]string{}
	var dropped []string
	for _, d := range due {
		if slices.ContainsFunc(live, func(l models.Delivery) bool { return l.ID == d.ID }) {
			alike[d.Attempts] = append(alike[d.Attempts], d.ID)
		} else {
			dropped = append(dropped, d.ID)
		}
	}
	for attempts, ids := range alike {
		next := models.Delivery{State: models.DeliverySent, Attempts: attempts + 1, TriedAt: now}
		if failure != nil {
			next.State, next.Fault = models.DeliveryFailed, models.Storable(failure.Cause)
			if !failure.Permanent && !due[0].IsTest() && attempts < len(n.pace.Retry) {
				next.State, next.DueAt = models.DeliveryQueued, now.Add(max(n.pace.Retry[attempts], failure.RetryAfter))
			}
		}
		if err := tx.Select("state", "attempts", "tried_at", "fault", "due_at").Where("id IN ?", ids).Updates(&next).Error; err != nil {
			return err
		}
	}
	return tx.Delete(&models.Delivery{}, "id IN ?", dropped).Error
}
