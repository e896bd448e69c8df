package approvals

import (
	"log/slog"

	"github.com/twokey/twokey/api"
)

// statusChange is one move of an action. Its first has no from.
type statusChange struct {
	from, to api.Status
	code     api.Code
}

// LogMoves has every change of status logged once it has committed. Call it before the service is used.
func (s *Service) LogMoves(log *slog.Logger) { s.moveLog = log }

// noteMove notes that the action has just got its status.
func (c *change) noteMove(from api.Status) {
	c.action.MovedAt = c.now
	c.moves = append(c.moves, statusChange{from: from, to: c.action.Status, code: c.action.Code})
}

// logMoves leaves out arguments, details and even the tool's name, since agents and tools write those.
func (c *change) logMoves() {
	for _, move := range c.moves {
		c.moveLog.Info("an action changed status",
			"action", c.action.ID, "from", move.from, "status", move.to, "code", move.code, "agent", c.action.Agent)
	}
}
