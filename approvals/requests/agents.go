package requests

import (
	"cmp"
	"fmt"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Agent is an agent as it is to be. An empty owner is none.
type Agent struct {
	Name    string `json:"name"`
	Profile string `json:"profile"`
	Owner   string `json:"owner"`
}

func (a Agent) text() string {
	if a.Owner == "" {
		return "the profile " + a.Profile + " and no owner"
	}
	return "the profile " + a.Profile + " and the owner " + a.Owner
}

func (a Agent) flags() string {
	return fmt.Sprintf("%s --profile %s --owner %s", a.Name, a.Profile, cmp.Or(a.Owner, "''"))
}

// assessAgent makes the agent the target, as it is now.
func (w Work) assessAgent(change Change, name, summary, consequence string) (Assessment, error) {
	document := map[string]any{"name": name, "status": "no agent"}
	switch agent, err := w.Directory.Agent(w.Ctx, w.By, name); {
	case agent != nil:
		document["status"], document["profile"], document["owner"], document["key_version"] = "active", agent.Profile, agent.Owner, auth.AgentMark(agent)
		if agent.RevokedAt != 0 {
			document["status"] = "revoked"
		}
	case api.ProblemCodeOf(err) != api.ProblemNotFound:
		return Assessment{}, err
	}
	return w.assess(change, summary, consequence, targetOf("agent", name, document))
}

// keyFor follows a change that has given an agent a key, or else has returned err.
func (w Work) keyFor(name, key string, err error) (Effect, error) {
	if err != nil {
		return Effect{}, err
	}
	agent, err := w.Directory.Agent(w.Ctx, w.By, name)
	if err != nil {
		return Effect{}, err
	}
	return Effect{Handover: &models.Handover{Secret: models.SecretKey, Subject: name, Mark: auth.AgentMark(agent)}, key: key}, nil
}

func (w Work) keyWarning() string {
	return "Its key will be shown to " + w.By.Name() + ". Whoever holds it can do all that the profile allows."
}

// AddAgent creates an agent.
type AddAgent struct{ Agent }

// Kind is the Change's.
func (AddAgent) Kind() string { return "add_agent" }

// Command is the Change's.
func (c AddAgent) Command() string { return "twokey agent add " + c.flags() }

// Assess is the Change's.
func (c AddAgent) Assess(w Work) (Assessment, error) {
	return w.assessAgent(c, c.Name, "Create the agent "+c.Name+" with "+c.text(), w.keyWarning())
}

// Apply is the Change's.
func (c AddAgent) Apply(w Work) (Effect, error) {
	key, err := w.Directory.AddAgent(w.Ctx, w.By, auth.NewAgent(c.Agent))
	return w.keyFor(c.Name, key, err)
}

// ChangeAgent gives an agent another profile or owner.
type ChangeAgent struct{ Agent }

// Kind is the Change's.
func (ChangeAgent) Kind() string { return "change_agent" }

// Command is the Change's.
func (c ChangeAgent) Command() string { return "twokey agent change " + c.flags() }

// Assess is the Change's.
func (c ChangeAgent) Assess(w Work) (Assessment, error) {
	return w.assessAgent(c, c.Name, "Give the agent "+c.Name+" "+c.text(),
		"The profile says what it may do, and only its owner is barred from approving its actions.")
}

// Apply is the Change's.
func (c ChangeAgent) Apply(w Work) (Effect, error) {
	if _, err := w.Directory.ChangeAgent(w.Ctx, w.By, c.Name, auth.AgentChange{Profile: &c.Profile, Owner: &c.Owner}); err != nil {
		return Effect{}, err
	}
	return Effect{}, store.ReassessPending(w.Tx, w.Tx.Where("agent IN ?", []string{c.Name, models.RequestAgent}))
}

// RotateAgent gives an agent a new key. That is a request only if it restores one that was revoked.
type RotateAgent struct {
	Name string `json:"name"`
}

// Kind is the Change's.
func (RotateAgent) Kind() string { return "restore_agent" }

// Command is the Change's.
func (c RotateAgent) Command() string { return "twokey agent rotate " + c.Name }

// Assess is the Change's.
func (c RotateAgent) Assess(w Work) (Assessment, error) {
	if agent, err := w.Directory.Agent(w.Ctx, w.By, c.Name); err != nil {
		return Assessment{}, err
	} else if agent.RevokedAt == 0 {
		return Assessment{}, api.Problemf(api.ProblemInvalidRequest, "%s has been restored already.", c.Name)
	}
	return w.assessAgent(c, c.Name, "Restore the agent "+c.Name, w.keyWarning())
}

// Apply is the Change's.
func (c RotateAgent) Apply(w Work) (Effect, error) {
	key, err := w.Directory.RotateAgent(w.Ctx, w.By, c.Name)
	return w.keyFor(c.Name, key, err)
}
