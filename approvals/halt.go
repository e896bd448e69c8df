package approvals

import (
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const agentRevoked = "The agent was revoked."

// askHalt asks why someone has stopped the action from going on, which is nil if no one has. Callers
// share the policy's lock and pausing takes it alone, so nothing starts once a pause has returned.
func askHalt(db *gorm.DB, a *models.Action) func() (*policy.Refusal, error) {
	revoked := models.Values[string](db, "SELECT name FROM agents WHERE name = ? AND revoked_at <> 0", a.Agent)
	pauses := pausesOn(db, a)
	var stopped *models.Answer[models.Run]
	if a.RunID != "" {
		stopped = models.Select[models.Run](db, "WHERE id = ? AND stopped_at <> 0", a.RunID)
	}
	return func() (*policy.Refusal, error) {
		if agent, err := revoked.First(); err != nil {
			return nil, err
		} else if agent != nil {
			return &policy.Refusal{Code: api.CodeToolNotAllowed, Reason: agentRevoked}, nil
		}
		if stopped != nil {
			if run, err := stopped.First(); err != nil {
				return nil, err
			} else if run != nil {
				return &policy.Refusal{Code: api.CodeRunStopped, Reason: stopNotice(run)}, nil
			}
		}
		if a.Status == api.StatusPending {
			return nil, nil // It can wait a pause out.
		}
		return pauseRefusal(pauses)
	}
}

func pauseOn(db *gorm.DB, a *models.Action) (*policy.Refusal, error) {
	return pauseRefusal(pausesOn(db, a))
}

func pausesOn(db *gorm.DB, a *models.Action) *models.Answer[models.Pause] {
	return models.Select[models.Pause](db, "WHERE scope = ? OR (scope = ? AND name = ?) OR (scope = ? AND name = ?) LIMIT 1",
		models.PauseEverything, models.PauseAgent, a.Agent, models.PauseTool, a.Tool)
}

func pauseRefusal(pauses *models.Answer[models.Pause]) (*policy.Refusal, error) {
	pause, err := pauses.First()
	if pause == nil {
		return nil, err
	}
	return &policy.Refusal{Code: api.CodePaused, Reason: strings.TrimSpace("An admin has paused " + pause.Object() + ". " + pause.Reason)}, nil
}
