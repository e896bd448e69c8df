package approvals

import (
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/models"
)

// Claims make writes to one target run one at a time, in the order of approval.
// Every action has the same turn in all of its queues, so no two can wait for each other.

// notPaused is the condition that no pause holds a claim's action. Others pass one that it does.
const notPaused = "NOT EXISTS (SELECT 1 FROM actions AS own WHERE own.id = action_id AND status = 'approved' AND run_by = 0" + selection.OneByOne + ")"

func (c *change) joinQueues() {
	c.claims = nil
	for _, target := range c.action.Terms.Claims {
		models.Insert(c.tx, "", models.Claim{ActionID: c.id, Target: target, Turn: c.action.ApprovedAt})
	}
}

func (c *change) askClaims() {
	c.claims = models.Select[models.Claim](c.tx.DB, "WHERE action_id = ?", c.id)
}

// lockClaims locks the targets that the action has claims on, and returns both.
func (c *change) lockClaims() (own []models.Claim, targets []string, err error) {
	if c.claims == nil {
		c.askClaims()
	}
	own, err = c.claims.All()
	c.claims, targets = nil, lists.Map(own, func(claim models.Claim) string { return claim.Target })
	c.tx.Lock(targets...)
	return own, targets, err
}

// holdClaims takes all of the action's targets, or none, in which case it names an action that is ahead.
func (c *change) holdClaims() (blocker string, err error) {
	own, targets, err := c.lockClaims()
	// It already holds them if a worker died, or is retrying a read.
	if err != nil || len(own) == 0 || own[0].Held {
		return "", err
	}
	// An earlier approval that committed late must wait for the holder.
	blocker, err = models.Values[string](c.tx.DB, `SELECT action_id FROM claims
		WHERE target IN ? AND (held OR (turn, action_id) < (?, ?))
		AND `+notPaused+` ORDER BY held DESC, turn, action_id LIMIT 1`, targets, own[0].Turn, c.id).One()
	if blocker == "" {
		c.tx.Queue("UPDATE claims SET held = TRUE WHERE action_id = ?", c.id)
	}
	return blocker, err
}

// leaveQueues frees the action's targets and wakes whoever is next. If it turned out
// to have succeeded, each waiter may be the agent's retry of it, and is marked so.
func (c *change) leaveQueues(turnedOutSucceeded bool) error {
	_, targets, err := c.lockClaims()
	if err != nil || len(targets) == 0 {
		return err
	}
	c.tx.Queue("DELETE FROM claims WHERE action_id = ?", c.id)
	if turnedOutSucceeded {
		c.tx.Queue("UPDATE claims SET duplicate_of = ? WHERE target IN ?", c.id, targets)
	}
	for _, target := range targets {
		next := models.Select[models.Errand](c.tx.DB,
			"WHERE id = (SELECT action_id FROM claims WHERE target = ? AND "+notPaused+" ORDER BY turn, action_id LIMIT 1)", target)
		c.successors = append(c.successors, next)
	}
	return nil
}
