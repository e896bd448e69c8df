package approvals

import (
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// Claims make writes to one target run one at a time, in the order of approval.
// Every action has the same turn in all of its queues, so no two can wait for each other.

// retryWindow is how long after an unknown outcome has settled itself a call like it is taken for a retry.
const retryWindow = time.Hour

func (c *change) joinQueues() error {
	a := c.action
	if len(a.Terms.Claims) == 0 {
		return nil
	}
	claims := make([]models.Claim, len(a.Terms.Claims))
	for i, target := range a.Terms.Claims {
		claims[i] = models.Claim{ActionID: a.ID, Target: target, Turn: a.ApprovedAt}
	}
	return c.tx.Create(claims).Error
}

// lockClaims locks the targets that the action has claims on, and returns them.
func (c *change) lockClaims() ([]string, error) {
	var targets []string
	if err := c.tx.Model(&models.Claim{}).Where("action_id = ?", c.action.ID).Pluck("target", &targets).Error; err != nil {
		return nil, err
	}
	return targets, c.tx.Lock(targets...)
}

// holdClaims takes all of the action's targets, or none, in which case it names an action that is ahead.
func (c *change) holdClaims() (blocker string, err error) {
	a := c.action
	targets, err := c.lockClaims()
	if err != nil || len(targets) == 0 {
		return "", err
	}
	var own []models.Claim
	if err := c.tx.Where("action_id = ?", a.ID).Find(&own).Error; err != nil {
		return "", err
	}
	// It already holds them if a worker died, or is retrying a read. An earlier approval that committed late must wait.
	if !own[0].Held {
		ahead, err := models.Find[models.Claim](c.tx.Where("target IN ? AND (held OR (turn, action_id) < (?, ?))",
			targets, own[0].Turn, a.ID).Order("held DESC, turn, action_id"))
		if err != nil {
			return "", err
		}
		if ahead != nil {
			return ahead.ActionID, nil
		}
	}
	return "", c.tx.Model(&models.Claim{}).Where("action_id = ?", a.ID).Update("held", true).Error
}

// mayRepeat names an unknown action that had in fact succeeded, if this one was queued behind it.
// An identical call counts even if it had not yet joined the queue, unless it was submitted or parked afterwards.
func (c *change) mayRepeat(claims []string) (string, error) {
	a := c.action
	if a.Status == api.StatusApproved {
		marked, err := models.Find[models.Claim](c.tx.Where("action_id = ? AND duplicate_of <> ''", a.ID))
		if err != nil {
			return "", err
		}
		if marked != nil {
			return marked.DuplicateOf, nil
		}
	}
	// A look-up can settle an action within moments of its agent being told `unknown`,
	// and so before the retry comes to wait behind it. That retry may be worded differently.
	sameTarget := gorm.Expr("(tool = ? AND id IN (SELECT action_id FROM action_targets WHERE locked AND target IN ?))", a.Tool, claims)
	settledItself := gorm.Expr("(decided_by = '' AND finished_at > ? AND (? OR ?))", a.CreatedAt.Add(-retryWindow), twinOf(a), sameTarget)
	succeeded := gorm.Expr("(status = ? AND finished_at > ? AND ((? AND finished_at > ?) OR ?))",
		api.StatusSucceeded, a.ParkedAt, twinOf(a), a.CreatedAt, settledItself)
	// A restore can leave an action unknown before its targets were ever read, so nothing queues behind it.
	holdsNothing := gorm.Expr("(status = ? AND authorized_at = 0 AND ?)", api.StatusUnknown, twinOf(a))
	if a.Reviewed() {
		holdsNothing = gorm.Expr("1 = 0")
	}
	twin, err := models.Find[models.Action](c.tx.Select("id").Where("was_unknown AND (? OR ?)", succeeded, holdsNothing))
	if twin == nil {
		return "", err
	}
	return twin.ID, nil
}

// leaveQueues frees the action's targets and wakes whoever is next. If it turned out
// to have succeeded, each waiter may be the agent's retry of it, and is marked so.
func (c *change) leaveQueues(turnedOutSucceeded bool) error {
	targets, err := c.lockClaims()
	if err != nil || len(targets) == 0 {
		return err
	}
	if err := c.tx.Where("action_id = ?", c.action.ID).Delete(&models.Claim{}).Error; err != nil {
		return err
	}
	if turnedOutSucceeded {
		if err := c.tx.Model(&models.Claim{}).Where("target IN ?", targets).Update("duplicate_of", c.action.ID).Error; err != nil {
			return err
		}
	}
	for _, target := range targets {
		next, err := models.Find[models.Claim](c.tx.Where("target = ?", target).Order("turn, action_id"))
		if err != nil {
			return err
		}
		if next != nil {
			c.jobs = append(c.jobs, next.ActionID)
		}
	}
	return nil
}
