package notifier

import (
	"context"
	"fmt"
	"slices"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const followBatch = 200

var unlessPresent = clause.OnConflict{DoNothing: true}

// news is an event of an action, before it has recipients.
type news struct {
	event    calls.Event
	action   *models.Action
	occasion string
	// seats is added to the occasion for a channel that many read, so that it hears again when another seat opens.
	seats string
}

// follow turns new audit events into deliveries. It works them out beforehand, and so holds no writer up.
func (n *Notifier) follow(ctx context.Context, inForce *policy.Policy) error {
	cursor, err := n.cursor(ctx)
	for more := cursor != nil; more && err == nil; {
		var records []audit.Record
		if records, err = n.audit.From(ctx, cursor.Position, followBatch); len(records) == 0 {
			break
		}
		// These events may be newer than the policy, and must not be passed over under its routes.
		if latest, err := n.store.Policy(ctx); err != nil || latest.Version != inForce.Version {
			return err
		}
		more, err = n.advance(ctx, cursor, records, inForce.Notifications)
	}
	return err
}

// advance queues the records' deliveries and moves the cursor past them, unless another worker has.
func (n *Notifier) advance(ctx context.Context, cursor *models.NotificationCursor, records []audit.Record, settings policy.Notifications) (moved bool, err error) {
	var all []news
	for _, record := range records {
		if !newsworthy(record) {
			continue
		}
		a, err := models.Find[models.Action](n.db.Read(ctx).Where("id = ?", record.Action))
		if err != nil {
			return false, err
		}
		if a != nil && stillIs(a, record.Details.Status, record.Details.Revision) && !stepHasPassed(record, a) {
			all = append(all, newsOf(record, a))
		}
	}
	deliveries, err := n.address(ctx, settings, all)
	if err != nil {
		return false, err
	}
	alerts, err := n.addressAlerts(ctx, settings, records)
	if err != nil {
		return false, err
	}
	from := cursor.Position
	cursor.Position = *records[len(records)-1].Position + 1
	err = n.db.Write(ctx, func(tx *models.Tx) error {
		update := tx.Exec("UPDATE notification_cursors SET position = ? WHERE position = ?", cursor.Position, from)
		if moved = update.RowsAffected == 1; !moved {
			return update.Error
		}
		return tx.QueueDeliveries(slices.Concat(deliveries, alerts, addressNewPasskeys(settings, records)))
	})
	return moved, err
}

// cursor starts at the publication that brought the routes, so older history is never replayed. It is nil until that is sealed.
func (n *Notifier) cursor(ctx context.Context) (*models.NotificationCursor, error) {
	cursor, err := models.Find[models.NotificationCursor](n.db.Read(ctx))
	if cursor != nil || err != nil {
		return cursor, err
	}
	start, err := n.audit.LastPublication(ctx)
	if start == nil {
		return nil, err
	}
	cursor = &models.NotificationCursor{Singleton: 1, Position: *start}
	return cursor, n.db.Write(ctx, func(tx *models.Tx) error { return tx.Clauses(unlessPresent).Create(cursor).Error })
}

func (n *Notifier) stopFollowing(ctx context.Context) error {
	cursor, err := models.Find[models.NotificationCursor](n.db.Read(ctx))
	if cursor == nil {
		return err
	}
	return n.db.Write(ctx, func(tx *models.Tx) error { return tx.Delete(cursor).Error })
}

// newsworthy picks the endings, and whatever can open a seat.
func newsworthy(record audit.Record) bool {
	status := record.Details.Status
	switch audit.Type(record.Type) {
	case audit.Became(status):
		return status == api.StatusPending || status.Done()
	case audit.Reassessed:
		return status == api.StatusPending && record.Details.Code == string(api.CodePolicyChanged)
	case audit.VoteWithdrawn, audit.StepOpened, audit.Escalated:
		return status == api.StatusPending
	}
	return false
}

// stillIs reports whether news of the action holds. If not, newer news follows it in the log.
func stillIs(a *models.Action, status api.Status, revision int) bool {
	return a.Status == status && a.Revision == revision
}

func stepHasPassed(record audit.Record, a *models.Action) bool {
	return audit.Type(record.Type) == audit.StepOpened && !slices.Equal(record.Details.Groups, a.WaitingFor)
}

func newsOf(record audit.Record, a *models.Action) news {
	told := news{event: calls.Finished, action: a, occasion: fmt.Sprintf("event %d", record.ID)}
	switch {
	case a.Status == api.StatusUnknown && a.Attention:
		told.event = calls.OutcomeUnknown
	case describe.FellThrough(a):
		told.event = calls.FailedAfterApproval
	case a.Status != api.StatusPending:
	case audit.Type(record.Type) == audit.Became(a.Status) && models.InstantOf(record.At) != a.ParkedAt:
		told.event = calls.BackForReview // It was approved, and has lost an approval.
	case audit.Type(record.Type) == audit.VoteWithdrawn && record.Actor == audit.System:
		told.event = calls.BackForReview // The voter does not know that their approval was withdrawn.
	case audit.Type(record.Type) == audit.Escalated:
		told.event = calls.Escalated
	case audit.Type(record.Type) == audit.StepOpened:
		told.event = calls.NeedsReview
	case audit.Type(record.Type) == audit.VoteWithdrawn && a.Terms.Requirement.InOrder():
		told.event = calls.BackForReview // Those of an earlier step have been told once, and think it done.
	default:
		// With one occasion for the revision, a seat that opens later is news only to those who have not heard.
		told.event, told.occasion = calls.NeedsReview, fmt.Sprintf("review %s %d", a.ID, a.Revision)
		told.seats = fmt.Sprintf(" %q", slices.Sorted(slices.Values(a.Terms.Requirement.EveryGroup())))
		if a.Revision > 1 {
			told.event = calls.BackForReview
		}
	}
	return told
}

// remind reports each revision once as about to expire, and never before half its time has passed.
func (n *Notifier) remind(ctx context.Context) (found bool, err error) {
	inForce, err := n.store.Policy(ctx)
	if err != nil {
		return false, err
	}
	settings := inForce.Notifications
	if !slices.ContainsFunc(settings.Routes, func(r policy.Route) bool { return slices.Contains(r.Events, calls.AboutToExpire) }) {
		return false, nil
	}
	now, err := n.db.Now(ctx)
	if err != nil {
		return false, err
	}
	var late []*models.Action
	err = n.db.Read(ctx).Where("status = 'pending' AND review_by > ? AND review_by <= ?", now, now.Add(settings.RemindBefore)).
		Where("(parked_at + review_by) / 2 <= ?", now).
		Where("NOT EXISTS (SELECT 1 FROM reminders WHERE action_id = actions.id AND reminders.revision = actions.revision)").
		Order("review_by, id").Limit(followBatch).Find(&late).Error
	if len(late) == 0 {
		return false, err
	}
	deliveries, err := n.address(ctx, settings, lists.Map(late, func(a *models.Action) news {
		return news{event: calls.AboutToExpire, action: a, occasion: fmt.Sprintf("expiry %s %d", a.ID, a.Revision)}
	}))
	if err != nil {
		return false, err
	}
	reminders := lists.Map(late, func(a *models.Action) models.Reminder { return models.Reminder{ActionID: a.ID, Revision: a.Revision} })
	return true, n.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock("notifications")
		if err := tx.Clauses(unlessPresent).Create(reminders).Error; err != nil {
			return err
		}
		return tx.QueueDeliveries(deliveries)
	})
}

// address returns a delivery for everyone whom the routes would tell the news now.
func (n *Notifier) address(ctx context.Context, settings policy.Notifications, all []news) (deliveries []models.Delivery, err error) {
	if len(all) == 0 {
		return nil, nil
	}
	var people []*models.Person
	if err := n.db.Read(ctx).Where("disabled_at = 0").Order("email").Find(&people).Error; err != nil {
		return nil, err
	}
	for _, told := range all {
		involved, err := n.store.Recipients(ctx, told.action)
		if err != nil {
			return nil, err
		}
		for _, route := range settings.Routes {
			deliveries = append(deliveries, told.along(route, involved, people)...)
		}
	}
	return deliveries, nil
}

func (told news) along(route policy.Route, involved votes.Recipients, people []*models.Person) []models.Delivery {
	a := told.action
	event, taken := route.Takes(told.event)
	if !taken || !route.Covers(a.Tool, a.Agent, involved.Groups()) {
		return nil
	}
	if route.Channel.Email == nil || len(route.To) > 0 {
		told.occasion += told.seats
	}
	return lists.Map(recipients(route, involved, people), func(recipient string) models.Delivery {
		return models.Delivery{
			Channel: route.Channel.Name, Recipient: recipient, Lane: route.Channel.Name + " " + recipient, Occasion: told.occasion,
			Event: event, ActionID: a.ID, ActionStatus: a.Status, Revision: a.Revision,
		}
	})
}

// recipients never has an address that only an agent vouches for: each is an account's or the policy's.
func recipients(route policy.Route, involved votes.Recipients, people []*models.Person) (addresses []string) {
	if route.Channel.Email == nil {
		return []string{""}
	}
	if len(route.To) > 0 {
		return route.To
	}
	for _, person := range people {
		if route.Includes(person.Groups) && involved.Includes(person) {
			addresses = append(addresses, person.Email)
		}
	}
	return addresses
}
