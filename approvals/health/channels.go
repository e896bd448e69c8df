package health

import (
	"context"
	"crypto/rand"
	"errors"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const maxTroubles = 50

// ChannelReport is how a channel has fared in the days that deliveries are kept.
type ChannelReport struct {
	policy.Channel
	Sent, Queued, Failed int
	// Last is its latest attempt, and Test its latest test. Either may be nil.
	Last, Test *models.Delivery
}

// DeliveryReport is what an admin sees of notifications.
type DeliveryReport struct {
	Channels []ChannelReport
	// Troubles holds the latest deliveries that failed, or wait for another attempt.
	Troubles []models.Delivery
}

// Deliveries reports on the channels, for an admin.
func (s *Service) Deliveries(ctx context.Context, by auth.Caller) (report DeliveryReport, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return report, err
	}
	inForce, err := s.store.TrustedPolicy(ctx)
	if err != nil {
		return report, err
	}
	for _, channel := range inForce.Notifications.Channels {
		one, err := reportOn(s.store.DB.Read(ctx), channel)
		if err != nil {
			return report, err
		}
		report.Channels = append(report.Channels, one)
	}
	err = s.store.DB.Read(ctx).Where("fault <> '' AND event <> ''").Order("tried_at DESC, id").Limit(maxTroubles).Find(&report.Troubles).Error
	return report, err
}

// Alerts lists what the admins were told lately, for an admin.
func (s *Service) Alerts(ctx context.Context, by auth.Caller) ([]audit.Alert, error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	return s.store.Audit.RecentAlerts(ctx)
}

func reportOn(db *gorm.DB, channel policy.Channel) (ChannelReport, error) {
	var counts struct{ Sent, Queued, Failed int }
	countErr := db.Raw(`SELECT COUNT(*) FILTER (WHERE state = 'sent') AS sent, COUNT(*) FILTER (WHERE state = 'queued') AS queued,
		COUNT(*) FILTER (WHERE state = 'failed') AS failed FROM deliveries WHERE channel = ? AND event <> ''`, channel.Name).Scan(&counts).Error
	last, lastErr := lastAttempt(db, channel)
	test, testErr := models.Find[models.Delivery](db.Where("channel = ? AND event = ''", channel.Name).Order("id DESC"))
	report := ChannelReport{Channel: channel, Sent: counts.Sent, Queued: counts.Queued, Failed: counts.Failed, Last: last, Test: test}
	return report, errors.Join(countErr, lastErr, testErr)
}

func lastAttempt(db *gorm.DB, channel policy.Channel) (*models.Delivery, error) {
	return models.Find[models.Delivery](db.Where("channel = ? AND tried_at > 0", channel.Name).Order("tried_at DESC"))
}

// channelProblems names the channels whose latest attempt failed.
func channelProblems(db *gorm.DB, inForce *policy.Policy) (problems []fleet.Problem, err error) {
	for _, channel := range inForce.Notifications.Channels {
		last, err := lastAttempt(db, channel)
		if err != nil {
			return nil, err
		}
		if last != nil && last.Fault != "" {
			problems = append(problems, fleet.Problem{
				Cause:  "The last notification on " + channel.Name + " did not arrive. " + last.Fault,
				Remedy: "Mend that, and send a test from the admin's Notifications page.",
			})
		}
	}
	return problems, nil
}

// TestChannel has a worker make one attempt at a test message, for an admin. A mail goes to that admin.
func (s *Service) TestChannel(ctx context.Context, by auth.Caller, name string) error {
	if err := by.Require(models.RoleAdmin); err != nil {
		return err
	}
	inForce, err := s.store.Policy(ctx)
	if err != nil {
		return err
	}
	channel, found := inForce.Notifications.Channel(name)
	if !found {
		return api.Problemf(api.ProblemNotFound, "The policy has no channel named %q.", name)
	}
	test := models.Delivery{Channel: name, Occasion: rand.Text()}
	if channel.Email != nil {
		if by.Person == nil {
			return api.Problemf(api.ProblemInvalidRequest, "A test mail goes to whoever asks for it, so sign in first.")
		}
		test.Recipient = by.Person.Email
	}
	// In a lane of its own, it joins no digest and waits for none.
	test.Lane = name + " " + test.Recipient + " test"
	return s.store.DB.Write(ctx, func(tx *models.Tx) error {
		if err := tx.QueueDeliveries([]models.Delivery{test}); err != nil {
			return err
		}
		return s.store.Audit.Append(tx, audit.Entry{Type: audit.ChannelTested, Actor: by.Actor(), Details: audit.Details{Subject: name}})
	})
}
