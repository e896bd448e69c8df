package approvals

import (
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// retryWindow is how long after an unknown outcome has settled itself a call like it is taken for a retry.
const retryWindow = time.Hour

// askRepeats returns a function that names an unknown action that had in fact succeeded, if this one was queued behind it.
// An identical call counts even if it had not yet joined the queue, unless it was submitted or parked afterwards.
func (c *change) askRepeats(seen *models.Action) func(claims []string) (string, error) {
	var marked *models.Answer[string]
	if seen.Status == api.StatusApproved {
		marked = models.Values[string](c.tx.DB, "SELECT duplicate_of FROM claims WHERE action_id = ? AND duplicate_of <> ''", c.id)
	}
	// Unknown outcomes are rare, so this nearly always spares the search.
	worthSearching := models.Values[bool](c.tx.DB, `SELECT COALESCE(
		(SELECT MAX(finished_at) FROM actions WHERE was_unknown) > ? OR
		(SELECT MAX(id) FROM actions WHERE status = 'unknown') IS NOT NULL, FALSE)`, seen.CreatedAt.Add(-retryWindow))
	return func(claims []string) (string, error) {
		if marked != nil {
			if id, err := marked.One(); id != "" || err != nil {
				return id, err
			}
		}
		if worth, err := worthSearching.One(); !worth {
			return "", err
		}
		return c.unknownTwin(claims)
	}
}

func (c *change) unknownTwin(claims []string) (string, error) {
	a := c.action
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
