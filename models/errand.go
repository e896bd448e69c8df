package models

import "github.com/twokey/twokey/api"

// Errand is as much of an action as a worker needs to give it its turn.
type Errand struct {
	ID     string
	Agent  string
	Tool   string
	Status api.Status
}

// TableName says that an errand is read from its action's row.
func (Errand) TableName() string { return "actions" }

// Errand returns the action's.
func (a *Action) Errand() Errand {
	return Errand{ID: a.ID, Agent: a.Agent, Tool: a.Tool, Status: a.Status}
}
