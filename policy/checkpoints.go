package policy

import (
	"time"

	"github.com/twokey/twokey/policy/internal/yamltree"
)

// LongestCheckpointPeriod is how long a sent checkpoint must be remembered, so that its period gets no second one.
const LongestCheckpointPeriod = 7 * day

// CheckpointSchedule sends the audit log's checkpoint to a channel, once in each period.
type CheckpointSchedule struct {
	Channel string
	Every   time.Duration
	// To holds the addresses of an e-mail channel. Any other has one recipient, with no address.
	To []string
}

func (n *Notifications) loadCheckpointSchedule(f yamltree.Field, channels []string) CheckpointSchedule {
	f.Only("channel", "every", "to")
	channel, to := n.loadDestination(f, channels)
	schedule := CheckpointSchedule{Channel: channel.Name, Every: f.Get("every").Duration(day, LongestCheckpointPeriod), To: to}
	switch {
	case schedule.Every >= time.Millisecond && schedule.Every < time.Minute:
		f.Get("every").Fail("must be at least 1m")
	case channel.Email != nil && !f.Get("to").Present():
		f.Fail("needs `to`, the addresses that keep the checkpoints")
	case channel.Webhook != nil && channel.Webhook.Agent != "":
		f.Get("channel").Fail("this webhook hears only of the agent %s; give checkpoints a channel without `agent`", channel.Webhook.Agent)
	case channel.Email == nil:
		schedule.To = []string{""}
	}
	return schedule
}
