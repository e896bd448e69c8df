package approvals

import (
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	agentRevoked = "The agent was revoked."
	agentChanged = "An admin changed the agent's profile or owner."
)

// halt is what people have done to stop an action. Either part may be nil.
type halt struct {
	// final is the refusal for a revoked or changed agent, or a stopped run.
	final *policy.Refusal
	pause *models.Pause
}

// holds reports whether the action must wait for the pause to be lifted.
func (h halt) holds(a *models.Action) bool {
	return h.final == nil && h.pause != nil && a.Status == api.StatusApproved
}

// denies returns why the action cannot go on, or nil. One that people are reviewing waits a pause out.
func (h halt) denies(a *models.Action) *policy.Refusal {
	if h.final != nil || (a.Reviewed() && a.Status != api.StatusRunning) {
		return h.final
	}
	return pauseRefusal(h.pause)
}

// askHalt asks what stops the action. Callers share the policy's lock and
// pausing takes it alone, so nothing starts once a pause has returned.
func askHalt(db *gorm.DB, a *models.Action) func() (halt, error) {
	agents := models.Select[models.Agent](db, "WHERE name = ?", a.Agent)
	pauses := askPause(db, a)
	var stopped *models.Answer[models.Run]
	if a.RunID != "" {
		stopped = models.Select[models.Run](db, "WHERE id = ? AND stopped_at <> 0", a.RunID)
	}
	return func() (halt, error) {
		agent, err := agents.First()
		if err != nil {
			return halt{}, err
		}
		if reason := disowned(a, agent); reason != "" {
			return halt{final: &policy.Refusal{Code: api.CodeToolNotAllowed, Reason: reason}}, nil
		}
		if stopped != nil {
			if run, err := stopped.First(); err != nil {
				return halt{}, err
			} else if run != nil {
				return halt{final: &policy.Refusal{Code: api.CodeRunStopped, Reason: stopNotice(run)}}, nil
			}
		}
		pause, err := pauses.First()
		return halt{pause: pause}, err
	}
}

// disowned says why an action may not go on in its agent's name, or is empty. An action is judged by the profile and
// the owner that it was submitted with, so it must not outlast them: a new owner would be free to approve it.
func disowned(a *models.Action, agent *models.Agent) string {
	switch {
	case agent == nil:
		return ""
	case agent.RevokedAt != 0 || agent.LastRevokedAt >= a.CreatedAt:
		return agentRevoked
	case agent.Profile != a.Profile || (agent.Owner != a.Owner && agent.Owner != ""):
		return agentChanged + " If this is still wanted, submit it as a new action."
	}
	return ""
}

// askPause asks for the oldest pause that covers the action.
func askPause(db *gorm.DB, a *models.Action) *models.Answer[models.Pause] {
	return models.Select[models.Pause](db, "WHERE scope = ? OR (scope = ? AND name = ?) OR (scope = ? AND name = ?) ORDER BY paused_at LIMIT 1",
		models.PauseEverything, models.PauseAgent, a.Agent, models.PauseTool, a.Tool)
}

func pauseOn(db *gorm.DB, a *models.Action) (*policy.Refusal, error) {
	pause, err := askPause(db, a).First()
	return pauseRefusal(pause), err
}

func pauseRefusal(pause *models.Pause) *policy.Refusal {
	if pause == nil {
		return nil
	}
	return &policy.Refusal{Code: api.CodePaused, Reason: strings.TrimSpace("An admin has paused " + pause.Object() + ". " + pause.Reason)}
}

// holdFor stops an approved action's clock until the pause is lifted. It keeps its place
// in its targets' queues, but lets those pass that no pause covers.
func (c *change) holdFor(pause *models.Pause) error {
	a := c.action
	c.rest(0)
	if a.Held() {
		return nil
	}
	if _, _, err := c.lockClaims(); err != nil {
		return err
	}
	c.tx.Queue("UPDATE claims SET held = FALSE WHERE action_id = ?", c.id)
	a.RunBy, a.BlockedBy, a.Delay = 0, "", pauseRefusal(pause).Reason
	return c.record(audit.Held, audit.Details{Subject: pauseSubject(pause.Scope, pause.Name)}, nil)
}

// release starts an approved action's run window afresh, unless another pause covers it.
func (c *change) release(lifted *models.Pause) error {
	a := c.action
	if a.Status != api.StatusApproved || (!a.Held() && a.RunBy <= lifted.PausedAt) {
		return nil // Its time was up before the pause.
	}
	other, err := askPause(c.tx.DB, a).First()
	switch {
	case err != nil:
		return err
	case a.Held() && other != nil:
		a.Delay, c.dirty = pauseRefusal(other).Reason, true
		return nil
	case a.Held():
		a.Delay = ""
		c.rest(c.now) // Its wait for a worker starts now.
		c.handOver()
	}
	a.RunBy = c.now.Add(a.Terms.RunWithin())
	return c.record(audit.Released, audit.Details{Deadline: a.RunBy.Time()}, nil)
}
