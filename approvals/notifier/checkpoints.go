package notifier

import (
	"context"
	"fmt"
	"slices"

	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/policy"
)

// queueCheckpoints queues the present period's checkpoint for each schedule. Every worker names
// a period alike, by the database's clock, and a lane takes an occasion only once.
func (n *Notifier) queueCheckpoints(ctx context.Context, schedules []policy.CheckpointSchedule) error {
	if len(schedules) == 0 {
		return nil
	}
	now, err := n.db.Now(ctx)
	if err != nil {
		return err
	}
	var due []models.Delivery
	for _, schedule := range schedules {
		occasion := fmt.Sprintf("checkpoint %d", now.Time().Truncate(schedule.Every).Unix())
		for _, to := range schedule.To {
			due = append(due, models.Delivery{
				Event: models.CheckpointNotice, Occasion: occasion, Channel: schedule.Channel, Recipient: to, Lane: schedule.Channel + " " + to + " checkpoints",
			})
		}
	}
	if slices.Equal(due, n.checkpointsQueued) {
		return nil
	}
	err = n.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock("notifications")
		return tx.QueueDeliveries(slices.Clone(due))
	})
	if err == nil {
		n.checkpointsQueued = due
	}
	return err
}

// wordCheckpoint takes the checkpoint as it is sent, so a late message covers all that it can.
// It drops the deliveries if their recipient is on no schedule any more.
func (n *Notifier) wordCheckpoint(ctx context.Context, settings policy.Notifications, due []models.Delivery) (live []models.Delivery, message notify.Message, err error) {
	if !slices.ContainsFunc(settings.Checkpoints, func(s policy.CheckpointSchedule) bool {
		return s.Channel == due[0].Channel && slices.Contains(s.To, due[0].Recipient)
	}) {
		return nil, message, nil
	}
	checkpoint, err := n.audit.Checkpoint(ctx)
	return due, notify.Message{Checkpoint: checkpoint.Note}, err
}
