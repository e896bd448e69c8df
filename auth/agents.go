package auth

import (
	"cmp"
	"context"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/models"
)

// NewAgent is an agent to create.
type NewAgent struct {
	Name, Profile string
	// Owner is an e-mail address, or empty. The owner cannot approve the agent's actions.
	Owner string
}

// AgentState describes an agent, for the forms that change it.
func AgentState(agent *models.Agent) forms.State {
	key := "number " + shortHash(agent.KeyHash)
	if agent.RevokedAt != 0 {
		key = "revoked"
	}
	return forms.State{"the profile": agent.Profile, "the owner": agent.Owner, "the key": key}
}

// AddAgent creates an agent and returns its key, which cannot be shown again.
func (d *Directory) AddAgent(ctx context.Context, by Caller, account NewAgent) (key string, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return "", err
	}
	if err := checkName("agent name", account.Name); err != nil {
		return "", err
	}
	key = newSecret(agentKeyPrefix)
	agent := models.Agent{Name: account.Name, KeyHash: hashSecret(key)}
	if err := (AgentChange{Profile: &account.Profile, Owner: &account.Owner}).applyTo(&agent); err != nil {
		return "", err
	}
	err = d.change(ctx, func(tx accountTx) error {
		agent.CreatedAt = tx.now
		created := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&agent)
		if created.Error != nil {
			return created.Error
		}
		if created.RowsAffected == 0 {
			return api.Problemf(api.ProblemAlreadyExists, "An agent named %s exists already.", agent.Name)
		}
		if err := d.requireApproval(tx, by); err != nil {
			return err
		}
		return d.log(tx, audit.Entry{
			Type: audit.AgentAdded, Actor: by.Actor(),
			Details: audit.Details{Subject: agent.Name, Profile: agent.Profile, Owner: agent.Owner},
		})
	})
	if err != nil {
		return "", err
	}
	return key, nil
}

// AgentChange holds what is to change about an agent. An empty owner is none.
type AgentChange struct{ Profile, Owner *string }

func (c AgentChange) applyTo(agent *models.Agent) (err error) {
	if c.Profile != nil {
		agent.Profile = *c.Profile
	}
	if c.Owner != nil {
		agent.Owner = *c.Owner
	}
	if agent.Owner != "" {
		agent.Owner, err = checkEmail(agent.Owner)
	}
	return cmp.Or(checkName("profile", agent.Profile), err)
}

// ChangeAgent gives an agent another profile or owner, and returns the agent as it then is. Its key stays.
// Its grants end, and workers deny what it submitted under the old profile, or without the bar on the new owner.
func (d *Directory) ChangeAgent(ctx context.Context, by Caller, name string, change AgentChange) (agent *models.Agent, err error) {
	err = d.manageAgent(ctx, by, name, func(tx accountTx, stored *models.Agent) error {
		if err := by.Shown.Require(AgentState(stored)); err != nil {
			return err
		}
		agent = new(*stored)
		if err := change.applyTo(agent); err != nil || *agent == *stored {
			return err
		}
		if err := d.requireApproval(tx, by); err != nil {
			return err
		}
		agent.ChangedAt = tx.now
		if err := tx.Select("profile", "owner", "changed_at").Updates(agent).Error; err != nil {
			return err
		}
		return d.log(tx, audit.Entry{
			Type: audit.AgentChanged, Actor: by.Actor(),
			Details: audit.Details{Subject: agent.Name, Profile: agent.Profile, Owner: agent.Owner},
		})
	})
	return agent, err
}

// OwnerWarning says that an owner's address is no one's here, since a mistyped one bars no one. It is empty otherwise.
func (d *Directory) OwnerWarning(ctx context.Context, owner string) (string, error) {
	owner = models.Storable(NormalizeEmail(owner))
	if owner == "" {
		return "", nil
	}
	holders, err := peopleKnownAs(d.db.Read(ctx), owner)
	if len(holders) > 0 || err != nil {
		return "", err
	}
	return "No account has the address " + owner + ". If it is mistyped, the true owner can approve this agent's actions.", nil
}

// Agent returns the agent with a name.
func (d *Directory) Agent(ctx context.Context, by Caller, name string) (*models.Agent, error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	return agentNamed(d.db.Read(ctx), name)
}

func agentNamed(db *gorm.DB, name string) (*models.Agent, error) {
	agent, err := models.Find[models.Agent](db.Where("name = ?", models.Storable(name)))
	if agent == nil && err == nil {
		err = api.Problemf(api.ProblemNotFound, "No agent is named %q.", name)
	}
	return agent, err
}

// Agents lists every agent, the revoked ones last.
func (d *Directory) Agents(ctx context.Context, by Caller) (agents []*models.Agent, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	err = d.db.Read(ctx).Order("revoked_at <> 0, name").Find(&agents).Error
	return agents, err
}

// RotateAgent replaces an agent's key and returns the new one. It also brings a revoked agent back.
func (d *Directory) RotateAgent(ctx context.Context, by Caller, name string) (key string, err error) {
	err = d.manageAgent(ctx, by, name, func(tx accountTx, agent *models.Agent) error {
		if err := by.Shown.Require(AgentState(agent)); err != nil {
			return err
		}
		if agent.RevokedAt != 0 {
			if err := d.requireApproval(tx, by); err != nil {
				return err
			}
		}
		if key, err = d.rotate(tx, by, agent); err != nil || by.operator || d.approved {
			return err
		}
		// A leak must not wait for a second person. But the admin can now act as the agent, so the others are told.
		if past, err := d.PastSetUpIn(tx.DB); !past {
			return err
		}
		return d.audit.TellAdmins(tx.Tx, "", by.Name()+" made a new key for the agent "+agent.Name+", and has seen it.")
	})
	if err != nil {
		return "", err
	}
	return key, nil
}

func (d *Directory) rotate(tx accountTx, by Caller, agent *models.Agent) (key string, err error) {
	key = newSecret(agentKeyPrefix)
	agent.KeyHash, agent.RevokedAt, agent.KeySuspended = hashSecret(key), 0, false
	return key, d.saveAgent(tx, audit.AgentKeyRotated, by, agent)
}

// RevokeAgent ends an agent's key. Workers deny its open actions as they come to them.
func (d *Directory) RevokeAgent(ctx context.Context, by Caller, name string) error {
	return d.manageAgent(ctx, by, name, func(tx accountTx, agent *models.Agent) error {
		if agent.RevokedAt != 0 {
			return nil
		}
		agent.RevokedAt, agent.LastRevokedAt = tx.now, tx.now
		return d.saveAgent(tx, audit.AgentRevoked, by, agent)
	})
}

func (d *Directory) manageAgent(ctx context.Context, by Caller, name string, fn func(accountTx, *models.Agent) error) error {
	if err := by.Require(models.RoleAdmin); err != nil {
		return err
	}
	return d.change(ctx, func(tx accountTx) error {
		agent, err := agentNamed(tx.DB, name)
		if err != nil {
			return err
		}
		return fn(tx, agent)
	})
}

func (d *Directory) saveAgent(tx accountTx, event audit.Type, by Caller, agent *models.Agent) error {
	if err := tx.Select("key_hash", "revoked_at", "last_revoked_at", "key_suspended").Updates(agent).Error; err != nil {
		return err
	}
	return d.log(tx, audit.Entry{Type: event, Actor: by.Actor(), Details: audit.Details{Subject: agent.Name}})
}
