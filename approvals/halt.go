package approvals

import (
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const agentRevoked = "The agent was revoked."

// halt returns why someone has stopped the action from going on, or nil. Callers
// share the policy's lock and pausing takes it alone, so nothing starts once a pause has returned.
func (c *change) halt() (*policy.Refusal, error) {
	a := c.action
	revoked, err := models.Find[models.Agent](c.tx.Where("name = ? AND revoked_at <> 0", a.Agent))
	if revoked != nil {
		return &policy.Refusal{Code: api.CodeToolNotAllowed, Reason: agentRevoked}, nil
	}
	if err == nil && a.RunID != "" {
		var stopped *models.Run
		if stopped, err = models.Find[models.Run](c.tx.Omit("task").Where("id = ? AND stopped_at <> 0", a.RunID)); stopped != nil {
			return &policy.Refusal{Code: api.CodeRunStopped, Reason: stopNotice(stopped)}, nil
		}
	}
	// A pending action can wait a pause out.
	if err != nil || a.Status == api.StatusPending {
		return nil, err
	}
	return pauseOn(c.tx.DB, a)
}

func pauseOn(db *gorm.DB, a *models.Action) (*policy.Refusal, error) {
	pause, err := models.Find[models.Pause](db.Where("scope = ? OR (scope = ? AND name = ?) OR (scope = ? AND name = ?)",
		models.PauseEverything, models.PauseAgent, a.Agent, models.PauseTool, a.Tool))
	if pause == nil {
		return nil, err
	}
	return &policy.Refusal{Code: api.CodePaused, Reason: strings.TrimSpace("An admin has paused " + pause.Object() + ". " + pause.Reason)}, nil
}
