package auth

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// A backup knows nothing of what was revoked after it was made. So a restore suspends every credential
// in it, until the operator has looked them over. A credential that is made after the restore works at once.

var errSuspended = api.Problemf(api.ProblemUnauthenticated,
	"Twokey was restored from a backup. Keys, tokens and sign-ins from before work again once its operator has run `twokey resume`.")

// SuspendCredentials ends a restored database's sessions and links, and suspends its other credentials.
func SuspendCredentials(tx *models.Tx) error {
	kept := []models.CredentialKind{models.CredentialToken, models.CredentialSlack, models.CredentialGroupsSent}
	if err := tx.Where("kind NOT IN ?", kept).Delete(&models.Credential{}).Error; err != nil {
		return err
	}
	return setSuspended(tx, true)
}

func setSuspended(tx *models.Tx, suspended bool) error {
	return errors.Join(
		tx.Exec("UPDATE agents SET key_suspended = ?", suspended).Error,
		tx.Exec("UPDATE people SET password_suspended = ?, sso_suspended = ?", suspended, suspended).Error,
		tx.Exec("UPDATE credentials SET suspended = ? WHERE kind IN (?, ?)", suspended, models.CredentialToken, models.CredentialSlack).Error,
		tx.Exec("UPDATE passkeys SET suspended = ?", suspended).Error,
	)
}

// Suspended is the access from a backup that waits to be reinstated.
type Suspended struct {
	// Agents and People leave out the revoked and the disabled.
	Agents     []*models.Agent
	People     []*models.Person
	Tokens     []models.Credential
	SlackLinks []models.Credential
	Passkeys   []models.Passkey
}

// Any reports whether reinstating would let anyone in.
func (s Suspended) Any() bool { return len(s.Agents)+len(s.People) > 0 }

// Suspended lists what Reinstate would let in.
func (d *Directory) Suspended(ctx context.Context, by Caller) (s Suspended, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return s, err
	}
	err = d.db.Snapshot(ctx, func(view *gorm.DB) error {
		return errors.Join(
			view.Where("key_suspended AND revoked_at = 0").Order("name").Find(&s.Agents).Error,
			view.Where("sso_suspended AND disabled_at = 0").Order("email").Find(&s.People).Error,
			view.Where("suspended AND kind = ?", models.CredentialToken).Order("created_at, hash").Find(&s.Tokens).Error,
			view.Where("suspended AND kind = ?", models.CredentialSlack).Find(&s.SlackLinks).Error,
			view.Where("suspended AND removed_at = 0").Order("created_at, id").Find(&s.Passkeys).Error,
		)
	})
	return s, err
}

// AnySuspended reports whether a restore has suspended credentials that have not been reinstated.
func AnySuspended(db *gorm.DB) (found bool, err error) {
	err = db.Raw(`SELECT EXISTS (SELECT 1 FROM people WHERE sso_suspended)
		OR EXISTS (SELECT 1 FROM agents WHERE key_suspended)`).Scan(&found).Error
	return found, err
}

// Reinstate lets the suspended credentials work again, and reports whether there were any.
// Only the operator may, since an admin's account is itself from the backup.
func (d *Directory) Reinstate(ctx context.Context, by Caller) (reinstated bool, err error) {
	if !by.operator {
		return false, api.Problemf(api.ProblemForbidden, "Only the operator can do this, with `twokey resume`.")
	}
	err = d.change(ctx, func(tx accountTx) (err error) {
		reinstated, err = AnySuspended(tx.DB)
		if err != nil || !reinstated {
			return err
		}
		if err := setSuspended(tx.Tx, false); err != nil {
			return err
		}
		return d.audit.Append(tx.Tx, audit.Entry{Type: audit.CredentialsReinstated, Actor: by.Actor()})
	})
	return reinstated, err
}
