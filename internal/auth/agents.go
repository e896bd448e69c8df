package auth

import (
	"context"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/models"
)

// NewAgent is an agent to create.
type NewAgent struct {
	Name, Profile string
	// Owner is an e-mail address, or empty. The owner cannot approve the agent's actions.
	Owner string
}

// AddAgent creates an agent and returns its key, which cannot be shown again.
func (d *Directory) AddAgent(ctx context.Context, by Caller, account NewAgent) (key string, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return "", err
	}
	if err := checkName("agent name", account.Name); err != nil {
		return "", err
	}
	if err := checkName("profile", account.Profile); err != nil {
		return "", err
	}
	key = newSecret(agentKeyPrefix)
	agent := models.Agent{Name: account.Name, Profile: account.Profile, KeyHash: hashSecret(key)}
	if account.Owner != "" {
		if agent.Owner, err = checkEmail(account.Owner); err != nil {
			return "", err
		}
	}
	err = d.db.Write(ctx, func(tx *models.Tx) (err error) {
		if agent.CreatedAt, err = tx.Now(); err != nil {
			return err
		}
		created := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&agent)
		if created.Error != nil {
			return created.Error
		}
		if created.RowsAffected == 0 {
			return api.Problemf(api.ProblemAlreadyExists, "An agent named %s exists already.", agent.Name)
		}
		return d.audit.Append(tx, audit.Entry{
			Type: audit.AgentAdded, Actor: by.Actor(),
			Details: audit.Details{Subject: agent.Name, Profile: agent.Profile, Owner: agent.Owner},
		})
	})
	if err != nil {
		return "", err
	}
	return key, nil
}
