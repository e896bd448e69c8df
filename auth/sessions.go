package auth

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

var errWrongPassword = api.Problemf(api.ProblemUnauthenticated, "The e-mail address or the password is wrong.")

// SignIn checks a password and returns a session's secret. It answers alike for a
// wrong password, an unknown address and a disabled account.
func (d *Directory) SignIn(ctx context.Context, email, password, address string) (session string, err error) {
	if err := d.requirePasswords(); err != nil {
		return "", err
	}
	attempt := newAttempt(email, address)
	if err := d.db.Write(ctx, attempt.admit); err != nil {
		return "", err
	}
	known, err := personByEmail(d.db.Read(ctx), email)
	if err != nil {
		return "", err
	}
	hash := decoyHash()
	if known != nil && known.PasswordHash != "" {
		hash = known.PasswordHash
	}
	matches := passwordMatches(hash, password)

	refusal := errWrongPassword
	err = d.change(ctx, func(tx accountTx) error {
		// The account may have been disabled, or its password changed, while we hashed.
		person, err := personByEmail(tx.DB, email)
		if err != nil {
			return err
		}
		failure := audit.Entry{Type: audit.SignInFailed, Actor: audit.System, Payload: &audit.Payload{Address: address}}
		if person != nil {
			failure.Details.Subject = person.Email
		}
		if !matches || person == nil || person.PasswordHash != hash || person.DisabledAt != 0 || len(person.Roles) == 0 {
			return d.audit.Append(tx.Tx, failure)
		}
		if err := attempt.forgive(tx.Tx); err != nil {
			return err
		}
		if person.PasswordSuspended {
			refusal = errSuspended
			return d.audit.Append(tx.Tx, failure)
		}
		session, err = d.startSession(tx, person, address, "", tx.now)
		return err
	})
	if err == nil && session == "" {
		err = refusal
	}
	return session, err
}

// startSession takes the provider that signed the person in, or "" if they have just given or chosen their password.
func (d *Directory) startSession(tx accountTx, person *models.Person, address, issuer string, signedInAt models.Instant) (string, error) {
	err := d.audit.Append(tx.Tx, audit.Entry{
		Type: audit.SignedIn, Actor: Caller{Person: person}.Actor(),
		Details: audit.Details{Subject: person.Email, Issuer: issuer}, Payload: &audit.Payload{Address: address},
	})
	if err != nil {
		return "", err
	}
	return issue(tx, models.Credential{Kind: models.CredentialSession, PersonID: person.ID, SignedInAt: signedInAt}, d.options.SessionLifetime)
}

// SignOut ends the caller's session. One that has ended already is no error.
func (d *Directory) SignOut(ctx context.Context, caller Caller, session string) error {
	if caller.Person == nil {
		return errUnauthenticated
	}
	return d.db.Write(ctx, func(tx *models.Tx) error {
		ended := tx.Where("hash = ? AND kind = ? AND person_id = ?", hashSecret(session), models.CredentialSession, caller.Person.ID).
			Delete(&models.Credential{})
		if ended.Error != nil || ended.RowsAffected == 0 {
			return ended.Error
		}
		return d.audit.Append(tx, audit.Entry{Type: audit.SignedOut, Actor: caller.Actor(), Details: audit.Details{Subject: caller.Person.Email}})
	})
}
