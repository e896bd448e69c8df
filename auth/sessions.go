package auth

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"gorm.io/gorm"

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
	if issuer != "" {
		if err := tx.Model(person).Update("vouched_at", tx.now).Error; err != nil {
			return "", err
		}
	}
	return d.issueSession(tx, person, address, audit.Details{Subject: person.Email, Issuer: issuer}, signedInAt, d.options.SessionLifetime)
}

func (d *Directory) issueSession(tx accountTx, person *models.Person, address string, how audit.Details, signedInAt models.Instant, lifetime time.Duration) (string, error) {
	err := d.audit.Append(tx.Tx, audit.Entry{
		Type: audit.SignedIn, Actor: Caller{Person: person}.Actor(), Details: how, Payload: &audit.Payload{Address: address},
	})
	if err != nil {
		return "", err
	}
	return issue(tx, models.Credential{Kind: models.CredentialSession, PersonID: person.ID, SignedInAt: signedInAt, PasskeyID: how.PasskeyID}, lifetime)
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

// Session returns the person who is signed in with a session's secret. It does not count as activity.
func (d *Directory) Session(ctx context.Context, secret string) (Caller, error) {
	caller, _, err := d.session(ctx, secret)
	return caller, err
}

// UseSession is Session for a request that the person made themselves, which puts off the idle limit.
// To spare a write for each request, use is noted once a minute, or ten times within a shorter limit.
func (d *Directory) UseSession(ctx context.Context, secret string) (Caller, error) {
	caller, idle, err := d.session(ctx, secret)
	if err != nil || idle < min(time.Minute, d.options.SessionIdle/10) {
		return caller, err
	}
	return caller, d.db.Write(ctx, func(tx *models.Tx) error {
		now, err := tx.Now()
		if err != nil {
			return err
		}
		return valid(tx.DB, models.CredentialSession, secret, now).Update("used_at", now).Error
	})
}

func (d *Directory) session(ctx context.Context, secret string) (caller Caller, idle time.Duration, err error) {
	open, now, err := d.openSessions(ctx, []string{hashSecret(secret)})
	if err != nil || len(open) == 0 {
		return Caller{}, 0, cmp.Or[error](err, errUnauthenticated)
	}
	return open[0].caller(now), now.Sub(open[0].UsedAt), nil
}

// Sessions is Session for many secrets at once. It leaves out those that Session would refuse.
func (d *Directory) Sessions(ctx context.Context, secrets []string) (map[string]Caller, error) {
	byHash := map[string]string{}
	for _, secret := range secrets {
		byHash[hashSecret(secret)] = secret
	}
	open, now, err := d.openSessions(ctx, slices.Collect(maps.Keys(byHash)))
	callers := make(map[string]Caller, len(open))
	for _, session := range open {
		callers[byHash[session.Hash]] = session.caller(now)
	}
	return callers, err
}

// openSession is a session with its person.
type openSession struct {
	Hash                        string
	BeganAt, SignedInAt, UsedAt models.Instant
	Person                      models.Person `gorm:"embedded"`
}

func (s openSession) caller(now models.Instant) Caller {
	return Caller{
		Person: &s.Person, Via: models.CredentialSession, SignedInAt: s.SignedInAt, SessionBegan: s.BeganAt,
		NewPasskey: s.Person.PasskeyAddedAt > now.Add(-passkeyNews) && s.Person.PasskeySession != s.BeganAt,
	}
}

// openSessions goes by the limits as they are now, so that shortening one also ends sessions that are open.
func (d *Directory) openSessions(ctx context.Context, hashes []string) (open []openSession, now models.Instant, err error) {
	now, err = d.db.Now(ctx)
	if err != nil || len(hashes) == 0 {
		return nil, now, err
	}
	err = d.db.Read(ctx).Table("credentials").Select("hash, credentials.created_at AS began_at, signed_in_at, used_at, people.*").
		Joins("JOIN people ON people.id = person_id").
		Where("hash IN ? AND kind = ? AND disabled_at = 0", hashes, models.CredentialSession).
		Where("(expires_at = 0 OR expires_at > ?) AND credentials.created_at > ? AND used_at > ?",
			now, now.Add(-d.options.SessionLifetime), now.Add(-d.options.SessionIdle)).Find(&open).Error
	return open, now, err
}

// MaxLabelLength is the most characters in the label of a token or a passkey.
const MaxLabelLength = 80

func checkLabel(of, text string) (string, error) {
	label := strings.TrimSpace(text)
	if label == "" || utf8.RuneCountInString(label) > MaxLabelLength || strings.ContainsFunc(label, unreadable) {
		return "", api.Problemf(api.ProblemInvalidRequest, "A %s needs a label of 1 to %d visible characters.", of, MaxLabelLength)
	}
	return label, nil
}

// CreateToken returns a new personal API token for someone else. It has no label.
func (d *Directory) CreateToken(ctx context.Context, by Caller, email string) (token string, err error) {
	err = d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := cmp.Or(requireActive(person), d.requireApproval(tx, by)); err != nil {
			return err
		}
		if token, err = issue(tx, models.Credential{Kind: models.CredentialToken, PersonID: person.ID}, 0); err != nil {
			return err
		}
		return d.record(tx, audit.TokenCreated, by, person)
	})
	return token, err
}

// CreateOwnToken returns a new personal API token for the caller.
func (d *Directory) CreateOwnToken(ctx context.Context, by Caller, label string) (token string, err error) {
	err = d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		label, err := checkLabel("token", label)
		if err != nil {
			return err
		}
		if token, err = issue(tx, models.Credential{Kind: models.CredentialToken, PersonID: person.ID, Label: label}, 0); err != nil {
			return err
		}
		return d.recordText(tx, audit.TokenCreated, by.Actor(), person, label)
	})
	return token, err
}

// OwnTokens lists the caller's tokens, newest first.
func (d *Directory) OwnTokens(ctx context.Context, by Caller) (tokens []models.Credential, err error) {
	if !by.signedIn() {
		return nil, errNeedsSession
	}
	err = tokensOf(d.db.Read(ctx), by.Person).Order("created_at DESC, hash").Find(&tokens).Error
	return tokens, err
}

// RevokeOwnToken ends the caller's token that has the given hash.
func (d *Directory) RevokeOwnToken(ctx context.Context, by Caller, hash string) error {
	return d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		found, err := d.revokeTokens(tx, by, person, func(token models.Credential) bool { return token.Hash == hash })
		if err == nil && !found {
			return api.Problemf(api.ProblemNotFound, "You have no such token. It may have been revoked already.")
		}
		return err
	})
}

// TokenID names a token among its person's, and opens nothing.
func TokenID(token models.Credential) string { return shortHash(token.Hash) }

func shortHash(hash string) string { return fmt.Sprintf("%.12s", strings.TrimPrefix(hash, "sha256:")) }

// RevokeToken ends someone's token that has the given TokenID.
func (d *Directory) RevokeToken(ctx context.Context, by Caller, email, id string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		found, err := d.revokeTokens(tx, by, person, func(token models.Credential) bool { return TokenID(token) == id })
		if err == nil && !found {
			return api.Problemf(api.ProblemNotFound, "%s has no token with that id.", person.Email)
		}
		return err
	})
}

// revokeTokens ends the person's tokens that are chosen, each with an event, and reports whether there was one.
func (d *Directory) revokeTokens(tx accountTx, by Caller, person *models.Person, chosen func(models.Credential) bool) (found bool, err error) {
	var tokens []models.Credential
	if err := tokensOf(tx.DB, person).Order("created_at, hash").Find(&tokens).Error; err != nil {
		return false, err
	}
	for _, token := range tokens {
		if !chosen(token) {
			continue
		}
		found = true
		if err := tx.Delete(&token).Error; err != nil {
			return false, err
		}
		if err := d.recordText(tx, audit.TokenRevoked, by.Actor(), person, token.Label); err != nil {
			return false, err
		}
	}
	return found, nil
}

func tokensOf(db *gorm.DB, person *models.Person) *gorm.DB {
	return db.Model(&models.Credential{}).Where("person_id = ? AND kind = ?", person.ID, models.CredentialToken)
}
