package approvals

import (
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// ReleaseHeld releases the approved actions of a pause that tx is lifting. Call committed once tx has.
func (s *Service) ReleaseHeld(tx *models.Tx, by auth.Caller, lifted *models.Pause, covered []*models.Action) (committed func(), err error) {
	var released []*change
	for _, a := range covered {
		c := &change{Service: s, tx: tx, actor: by.Actor(), id: a.ID}
		if c.action, err = tx.LockAction(a.ID).First(); err != nil {
			return nil, err
		}
		if c.now, err = tx.Now(); err != nil {
			return nil, err
		}
		if err := c.apply(func(c *change) error { return c.release(lifted) }); err != nil {
			return nil, err
		}
		released = append(released, c)
	}
	return allCommitted(released), nil
}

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
	return store.PauseRefusal(h.pause)
}

// askHalt asks what stops the action. Callers share the policy's lock and
// pausing takes it alone, so nothing starts once a pause has returned.
func askHalt(db *gorm.DB, a *models.Action) func() (halt, error) {
	agents := models.Select[models.Agent](db, "WHERE name = ?", a.Agent)
	pauses := store.AskPause(db, a)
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
				return halt{final: &policy.Refusal{Code: api.CodeRunStopped, Reason: words.StopNotice(run)}}, nil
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
		return words.AgentRevoked
	case agent.Profile != a.Profile || (agent.Owner != a.Owner && agent.Owner != ""):
		return words.AgentChanged + " If this is still wanted, submit it as a new action."
	}
	return ""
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
	a.RunBy, a.BlockedBy, a.Delay = 0, "", store.PauseRefusal(pause).Reason
	return c.record(audit.Held, audit.Details{Subject: words.PauseSubject(pause.Scope, pause.Name)}, nil)
}

// release starts an approved action's run window afresh, unless another pause covers it.
func (c *change) release(lifted *models.Pause) error {
	a := c.action
	if a.Status != api.StatusApproved || (!a.Held() && a.RunBy <= lifted.PausedAt) {
		return nil // Its time was up before the pause.
	}
	other, err := store.AskPause(c.tx.DB, a).First()
	switch {
	case err != nil:
		return err
	case a.Held() && other != nil:
		a.Delay, c.dirty = store.PauseRefusal(other).Reason, true
		return nil
	case a.Held():
		a.Delay = ""
		c.rest(c.now) // Its wait for a worker starts now.
		c.handOver()
	}
	a.RunBy = c.now.Add(a.Terms.RunWithin())
	return c.record(audit.Released, audit.Details{Deadline: a.RunBy.Time()}, nil)
}
