package auth

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

var errNeedsSession = api.Problemf(api.ProblemForbidden, "Only a person who is signed in to the console can do this.")

// NewPassword is a password that a person has chosen.
type NewPassword struct {
	Text string
	// KeepTokens spares their personal tokens, which anyone who knew the old password could have made.
	KeepTokens bool
}

// ChangePassword replaces the caller's password, ends all of their sessions, and returns a new one.
// A wrong current password counts as a failed sign-in, so that a stolen session is no place to guess from.
func (d *Directory) ChangePassword(ctx context.Context, by Caller, current string, next NewPassword, address string) (session string, err error) {
	if !by.signedIn() {
		return "", errNeedsSession
	}
	if err := d.requirePasswords(); err != nil {
		return "", err
	}
	hash, err := hashPassword(next.Text)
	if err != nil {
		return "", err
	}
	attempt := newAttempt(by.Person.Email, address)
	if err := d.db.Write(ctx, attempt.admit); err != nil {
		return "", err
	}
	matches := passwordMatches(by.Person.PasswordHash, current)

	err = d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		if !matches {
			return d.audit.Append(tx.Tx, audit.Entry{
				Type: audit.SignInFailed, Actor: by.Actor(),
				Details: audit.Details{Subject: person.Email, Via: by.Via}, Payload: &audit.Payload{Address: address},
			})
		}
		if err := d.setPassword(tx, person, hash, next.KeepTokens); err != nil {
			return err
		}
		session, err = d.startSession(tx, person, address, "", tx.now)
		return err
	})
	if err == nil && session == "" {
		err = api.Problemf(api.ProblemInvalidRequest, "The current password is wrong.")
	}
	return session, err
}

func (c Caller) signedIn() bool { return c.Person != nil && c.Via == models.CredentialSession }

// own is change for a person's work on their own account. It needs a session, so that a token cannot breed more.
func (d *Directory) own(ctx context.Context, by Caller, fn func(accountTx, *models.Person) error) error {
	if !by.signedIn() {
		return errNeedsSession
	}
	return d.change(ctx, func(tx accountTx) error {
		person, err := personByEmail(tx.DB, by.Person.Email)
		if err != nil {
			return err
		}
		// The account may have been disabled or reset since the session was checked.
		if person == nil || person.DisabledAt != 0 || len(person.Roles) == 0 || person.PasswordHash != by.Person.PasswordHash {
			return errUnauthenticated
		}
		return fn(tx, person)
	})
}
