package auth

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
)

const (
	// FreshSession is how long after a session began a passkey can be added in it.
	FreshSession = 10 * time.Minute
	// passkeyNews is how long a person's other sessions say that a passkey was added.
	passkeyNews = 72 * time.Hour
	maxPasskeys = 20
)

// challenge is what a passkey signs to be added, or to sign in. It travels encrypted, so
// any server can check it, no one can make one ahead of time, and asking for one stores nothing.
type challenge struct {
	// PersonID is whose passkey is to be added, and empty for signing in.
	PersonID string
	Flow     flow
}

var errStaleChallenge = api.Problemf(api.ProblemInvalidRequest, "The passkey's answer has expired, or was already used. Try again.")

func (d *Directory) newChallenge(personID string, now models.Instant) ([]byte, error) {
	return d.audit.Keys().Encrypt(keyring.Challenge, canon.Marshal(challenge{personID, flow{Secret: newSecret(""), StartedAt: now}}))
}

func (d *Directory) spendChallenge(tx accountTx, signed []byte, personID string) error {
	var asked challenge
	plain, err := d.audit.Keys().Decrypt(keyring.Challenge, signed)
	if err != nil || json.Unmarshal(plain, &asked) != nil || asked.PersonID != personID {
		return errStaleChallenge
	}
	if err := asked.Flow.spend(tx); api.ProblemCodeOf(err) == "" {
		return err
	}
	return errStaleChallenge
}

// requireFresh keeps whoever finds an open session from making it a way in for good.
func (c Caller) requireFresh(now models.Instant) error {
	switch {
	case !c.signedIn():
		return errNeedsSession
	case now.Sub(c.SessionBegan) > FreshSession:
		return api.Problemf(api.ProblemInvalidRequest, "Adding a passkey needs a sign-in within the last %.0f minutes. Sign in again first.", FreshSession.Minutes())
	}
	return nil
}

// MayAddPasskey reports whether the caller's session is fresh enough.
func (d *Directory) MayAddPasskey(ctx context.Context, by Caller) (bool, error) {
	now, err := d.db.Now(ctx)
	return by.requireFresh(now) == nil, err
}

// NewPasskeyOptions returns the JSON with which the caller's browser makes a passkey.
func (d *Directory) NewPasskeyOptions(ctx context.Context, by Caller, site passkey.Site) ([]byte, error) {
	now, err := d.db.Now(ctx)
	if err := cmp.Or(err, by.requireFresh(now)); err != nil {
		return nil, err
	}
	others, err := d.passkeysOf(d.db.Read(ctx), by.Person)
	// This comes before the device makes a key, which would otherwise stay on it.
	if err := cmp.Or(err, requireRoom(others)); err != nil {
		return nil, err
	}
	asked, err := d.newChallenge(by.Person.ID, now)
	if err != nil {
		return nil, err
	}
	return site.CreationOptions(passkey.Owner{ID: by.Person.ID, Email: by.Person.Email, Name: by.Person.Label()}, asked, models.KeysOf(others))
}

func requireRoom(passkeys []models.Passkey) error {
	if len(passkeys) >= maxPasskeys {
		return api.Problemf(api.ProblemInvalidRequest, "You have %d passkeys, which is the most. Remove one first.", maxPasskeys)
	}
	return nil
}

// AddPasskey takes the browser's answer to NewPasskeyOptions.
func (d *Directory) AddPasskey(ctx context.Context, by Caller, site passkey.Site, label, answer string) error {
	key, signed, keyErr := site.ReadKey(answer)
	label, labelErr := checkLabel("passkey", label)
	if err := cmp.Or(keyErr, labelErr); err != nil {
		return err
	}
	// Under PolicyLock, every action is submitted wholly before or after, so the log's order shows which is newer.
	return d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		others, err := d.passkeysOf(tx.DB, person)
		if err := cmp.Or(err, by.requireFresh(tx.now), requireRoom(others), requireOpenSession(tx, by)); err != nil {
			return err
		}
		if err := d.spendChallenge(tx, signed, person.ID); err != nil {
			return err
		}
		row := models.Passkey{ID: key.ID, PersonID: person.ID, Label: label, Host: key.Host, PublicKey: key.PublicKey, CreatedAt: tx.now}
		row.Seal = d.audit.Keys().Seal(keyring.Passkey, row.Sealed())
		if created := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&row); created.RowsAffected == 0 {
			return cmp.Or[error](created.Error, api.Problemf(api.ProblemAlreadyExists, "That passkey was added before. Make a new one."))
		}
		if err := tx.Model(person).Updates(map[string]any{"passkey_added_at": tx.now, "passkey_session": by.SessionBegan}).Error; err != nil {
			return err
		}
		return d.audit.Append(tx.Tx, audit.Entry{
			Type: audit.PasskeyAdded, Actor: by.Actor(), Details: audit.Details{Subject: person.Email, Passkey: &key}, Payload: &audit.Payload{Text: label},
		})
	}, models.PolicyLock)
}

// requireOpenSession catches a reset or an unlinking that came after the session was checked, and that a new passkey would outlive.
func requireOpenSession(tx accountTx, by Caller) error {
	session, err := models.Find[models.Credential](
		tx.Where("person_id = ? AND kind = ? AND created_at = ?", by.Person.ID, models.CredentialSession, by.SessionBegan))
	if session == nil {
		return cmp.Or[error](err, errUnauthenticated)
	}
	return nil
}

// passkeysOf leaves out those that were removed, or that Twokey did not seal.
func (d *Directory) passkeysOf(db *gorm.DB, person *models.Person) (passkeys []models.Passkey, err error) {
	err = db.Where("person_id = ? AND removed_at = 0", person.ID).Order("created_at DESC, id").Find(&passkeys).Error
	return models.GenuinePasskeys(passkeys, d.audit.Keys()), err
}

// Passkeys lists a person's passkeys, newest first, for that person or an admin.
func (d *Directory) Passkeys(ctx context.Context, by Caller, person *models.Person) ([]models.Passkey, error) {
	if err := by.Require(models.RoleAdmin); err != nil && (!by.signedIn() || by.Person.ID != person.ID) {
		return nil, err
	}
	return d.passkeysOf(d.db.Read(ctx), person)
}

// RemoveOwnPasskey removes one of the caller's passkeys, and ends the sessions that it began.
// Have the caller's votes counted again afterwards.
func (d *Directory) RemoveOwnPasskey(ctx context.Context, by Caller, id string) error {
	return d.own(ctx, by, func(tx accountTx, person *models.Person) error { return d.removePasskey(tx, by, person, id) })
}

// RemovePasskey is RemoveOwnPasskey for an admin's work on someone's account.
func (d *Directory) RemovePasskey(ctx context.Context, by Caller, email, id string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		return cmp.Or(d.removePasskey(tx, by, person, id), d.requireApproval(tx, by))
	})
}

func (d *Directory) removePasskey(tx accountTx, by Caller, person *models.Person, id string) error {
	passkeys, err := d.passkeysOf(tx.DB, person)
	if row := models.PasskeyIn(passkeys, id); row != nil {
		return d.retire(tx, by, person, *row)
	}
	return cmp.Or[error](err, api.Problemf(api.ProblemNotFound, "%s has no such passkey. It may have been removed already.", person.Email))
}

func (d *Directory) removePasskeys(tx accountTx, by Caller, person *models.Person) error {
	passkeys, err := d.passkeysOf(tx.DB, person)
	for _, row := range passkeys {
		if err := d.retire(tx, by, person, row); err != nil {
			return err
		}
	}
	return err
}

func (d *Directory) retire(tx accountTx, by Caller, person *models.Person, row models.Passkey) error {
	row.RemovedAt = tx.now
	row.Seal = d.audit.Keys().Seal(keyring.Passkey, row.Sealed())
	if err := tx.Select("removed_at", "seal").Updates(&row).Error; err != nil {
		return err
	}
	if err := tx.Where("person_id = ? AND passkey_id = ?", person.ID, row.ID).Delete(&models.Credential{}).Error; err != nil {
		return err
	}
	return d.audit.Append(tx.Tx, audit.Entry{
		Type: audit.PasskeyRemoved, Actor: by.Actor(), Details: audit.Details{Subject: person.Email, PasskeyID: row.ID}, Payload: &audit.Payload{Text: row.Label},
	})
}

// PasskeySignInOptions returns the JSON with which a browser signs in with any passkey that it has.
func (d *Directory) PasskeySignInOptions(ctx context.Context) ([]byte, error) {
	now, err := d.db.Now(ctx)
	asked, challengeErr := d.newChallenge("", now)
	if err := errors.Join(err, challengeErr); err != nil {
		return nil, err
	}
	return passkey.RequestOptions(asked, nil)
}

var (
	errUnknownPasskey = api.Problemf(api.ProblemUnauthenticated,
		"This passkey is not on any account here. It may have been removed. Sign in another way, and add it again under Account.")
	errNotVouchedFor = api.Problemf(api.ProblemUnauthenticated,
		"Use single sign-on first. A passkey signs you in only for as long as your last single sign-on would have lasted.")
)

// SignInWithPasskey takes the browser's answer to PasskeySignInOptions, and returns a session's secret.
func (d *Directory) SignInWithPasskey(ctx context.Context, site passkey.Site, answer, address string) (session string, err error) {
	signature, signed, err := site.ReadSignature(answer)
	if err != nil {
		return "", err
	}
	// A stranger's made-up answers write nothing. Those that name a real passkey are logged, and so are limited.
	if _, err := d.passkeyWithID(d.db.Read(ctx), signature.KeyID); err != nil {
		return "", err
	}
	attempt := newAttempt("passkey "+signature.KeyID, address)
	if err := d.db.Write(ctx, attempt.admit); err != nil {
		return "", err
	}
	var refusal error
	err = d.change(ctx, func(tx accountTx) error {
		key, err := d.passkeyWithID(tx.DB, signature.KeyID)
		if err != nil {
			return err
		}
		person := &models.Person{ID: key.PersonID}
		if err := tx.Take(person).Error; err != nil {
			return err
		}
		var lifetime time.Duration
		if refusal = key.Key().Verify(signature, signed); refusal == nil {
			refusal = d.spendChallenge(tx, signed, "")
		}
		if refusal == nil {
			lifetime, refusal = d.passkeyLifetime(person, key, tx.now)
		}
		details := audit.Details{Subject: person.Email, PasskeyID: key.ID}
		if problem, refused := errors.AsType[*api.Problem](refusal); refused {
			return d.audit.Append(tx.Tx, audit.Entry{
				Type: audit.SignInFailed, Actor: audit.System, Details: details, Payload: &audit.Payload{Address: address, Text: problem.Detail},
			})
		}
		if err := cmp.Or(refusal, attempt.forgive(tx.Tx)); err != nil {
			return err
		}
		session, err = d.issueSession(tx, person, address, details, tx.now, lifetime)
		return err
	})
	if err := cmp.Or(err, refusal); err != nil {
		return "", err
	}
	return session, nil
}

func (d *Directory) passkeyWithID(db *gorm.DB, id string) (*models.Passkey, error) {
	key, err := models.Find[models.Passkey](db.Where("id = ? AND removed_at = 0", id))
	if key == nil || !key.Genuine(d.audit.Keys()) {
		return nil, cmp.Or[error](err, errUnknownPasskey)
	}
	return key, nil
}

// passkeyLifetime returns how long a session that the passkey begins may last. Twokey hears that a provider has
// removed someone only at a single sign-on, so a passkey never keeps them in for longer than their last one would have.
func (d *Directory) passkeyLifetime(person *models.Person, key *models.Passkey, now models.Instant) (time.Duration, error) {
	left := person.VouchedAt.Add(d.options.SessionLifetime).Sub(now)
	switch {
	case person.DisabledAt != 0 || len(person.Roles) == 0:
		return 0, api.Problemf(api.ProblemForbidden, "Your account is disabled, or has no role.")
	case key.Suspended:
		return 0, errSuspended
	case person.PasswordHash != "" && !d.options.PasswordsOff:
		return d.options.SessionLifetime, nil
	case !d.hasWayIn(person) || left <= 0:
		return 0, errNotVouchedFor
	}
	return left, nil
}
