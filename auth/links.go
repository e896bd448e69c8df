package auth

import (
	"cmp"
	"context"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// Looking at a link never uses it up, since mail scanners fetch links. Only redeeming it does.

var (
	errInvitationExpired = api.Problemf(api.ProblemLinkExpired, "This link has expired or has already been used. "+
		"If you have chosen a password, sign in with it. Otherwise ask an admin for a new link, "+
		"or print one on the server with `twokey user invite EMAIL`.")
	errSetupExpired = api.Problemf(api.ProblemLinkExpired, "This link has expired, and there is no account yet. "+
		"Restart the server, which prints a new link, or run `twokey user add EMAIL --role admin` beside it.")
	errSetUpAlready = api.Problemf(api.ProblemLinkExpired, "This link has already been used, or is no longer needed: there is an account already. Sign in with it. "+
		"If no admin can, run `twokey user invite EMAIL` or `twokey user add EMAIL --role admin` on the server.")
)

// Invite returns the secret of a link with which a person chooses a password. Earlier links stop working.
func (d *Directory) Invite(ctx context.Context, by Caller, email string) (invitation string, err error) {
	err = d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		invitation, err = d.invite(tx, by, person)
		return err
	})
	return invitation, err
}

func (d *Directory) invite(tx accountTx, by Caller, person *models.Person) (string, error) {
	if err := cmp.Or(d.requirePasswords(), requireActive(person)); err != nil {
		return "", err
	}
	if err := revoke(tx, person, models.CredentialInvitation); err != nil {
		return "", err
	}
	if err := d.record(tx, audit.PersonInvited, by, person); err != nil {
		return "", err
	}
	return issue(tx, models.Credential{Kind: models.CredentialInvitation, PersonID: person.ID}, InvitationLifetime)
}

// Invitee returns the person whom an invitation is for.
func (d *Directory) Invitee(ctx context.Context, invitation string) (*models.Person, error) {
	if err := d.requirePasswords(); err != nil {
		return nil, err
	}
	now, err := d.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	db := d.db.Read(ctx)
	invited := valid(db, models.CredentialInvitation, invitation, now).Select("person_id")
	person, err := models.Find[models.Person](db.Where("disabled_at = 0 AND id IN (?)", invited))
	if person == nil && err == nil {
		err = errInvitationExpired
	}
	return person, err
}

// AcceptInvitation sets the person's password, ends their other sessions, and returns a new one.
func (d *Directory) AcceptInvitation(ctx context.Context, invitation string, password NewPassword, address string) (session string, err error) {
	person, err := d.Invitee(ctx, invitation)
	if err != nil {
		return "", err
	}
	hash, err := hashPassword(password.Text)
	if err != nil {
		return "", err
	}
	err = d.change(ctx, func(tx accountTx) error {
		if err := redeem(tx, models.CredentialInvitation, invitation, errInvitationExpired); err != nil {
			return err
		}
		// A first password replaces none that could have leaked.
		if err := d.setPassword(tx, person, hash, password.KeepTokens || person.PasswordHash == ""); err != nil {
			return err
		}
		session, err = d.startSession(tx, person, address, "", tx.now)
		return err
	})
	return session, err
}

func (d *Directory) setPassword(tx accountTx, person *models.Person, hash string, keepTokens bool) error {
	if err := tx.Model(person).Updates(map[string]any{"password_hash": hash, "password_suspended": false}).Error; err != nil {
		return err
	}
	if !keepTokens {
		if _, err := d.revokeTokens(tx, Caller{Person: person}, person, func(models.Credential) bool { return true }); err != nil {
			return err
		}
	}
	if err := revoke(tx, person, models.CredentialSession, models.CredentialInvitation); err != nil {
		return err
	}
	if err := forgiveAll(tx.Tx, person); err != nil {
		return err
	}
	return d.record(tx, audit.PasswordSet, Caller{Person: person}, person)
}

// SetupLink returns the secret of a link that creates the first admin, or "" if there are people already or passwords are off.
func (d *Directory) SetupLink(ctx context.Context) (link string, err error) {
	if d.options.PasswordsOff {
		return "", nil
	}
	err = d.change(ctx, func(tx accountTx) error {
		if err := requireNoPeople(tx.DB); err != nil {
			return err
		}
		if err := d.audit.Append(tx.Tx, audit.Entry{Type: audit.SetupLinkIssued, Actor: audit.System}); err != nil {
			return err
		}
		link, err = issue(tx, models.Credential{Kind: models.CredentialSetup}, SetupLifetime)
		return err
	})
	if api.ProblemCodeOf(err) == api.ProblemLinkExpired {
		return "", nil
	}
	return link, err
}

// CheckSetupLink reports whether a first-run link still works.
func (d *Directory) CheckSetupLink(ctx context.Context, link string) error {
	if err := d.requirePasswords(); err != nil {
		return err
	}
	now, err := d.db.Now(ctx)
	if err != nil {
		return err
	}
	credential, err := models.Find[models.Credential](valid(d.db.Read(ctx), models.CredentialSetup, link, now))
	if err := cmp.Or(err, requireNoPeople(d.db.Read(ctx))); err != nil {
		return err
	}
	if credential == nil {
		return errSetupExpired
	}
	return nil
}

// CompleteSetup creates the first admin, and returns their session.
func (d *Directory) CompleteSetup(ctx context.Context, link, email, password, address string) (session string, err error) {
	if err := d.CheckSetupLink(ctx, link); err != nil {
		return "", err
	}
	person, err := NewPerson{Email: email, Roles: []models.Role{models.RoleAdmin}, Password: &password}.row()
	if err != nil {
		return "", err
	}
	err = d.change(ctx, func(tx accountTx) error {
		if err := requireNoPeople(tx.DB); err != nil {
			return err
		}
		if err := redeem(tx, models.CredentialSetup, link, errSetupExpired); err != nil {
			return err
		}
		if err := d.insert(tx, audit.Operator, person); err != nil {
			return err
		}
		session, err = d.startSession(tx, person, address, "", tx.now)
		return err
	})
	return session, err
}

// Empty reports whether there is no account yet.
func (d *Directory) Empty(ctx context.Context) (bool, error) {
	someone, err := models.Find[models.Person](d.db.Read(ctx).Select("id"))
	return someone == nil && err == nil, err
}

func requireNoPeople(db *gorm.DB) error {
	someone, err := models.Find[models.Person](db)
	if someone != nil {
		return errSetUpAlready
	}
	return err
}

// redeem uses a link up. Of two concurrent callers, one succeeds.
func redeem(tx accountTx, kind models.CredentialKind, link string, expired error) error {
	deleted := valid(tx.DB, kind, link, tx.now).Delete(&models.Credential{})
	if deleted.Error == nil && deleted.RowsAffected == 0 {
		return expired
	}
	return deleted.Error
}
