package auth

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/models"
)

var errNeedsSession = api.Problemf(api.ProblemForbidden, "Only a person who is signed in to the console can do this.")

// NewPassword is a password that a person has chosen.
type NewPassword struct {
	Text string
	// KeepTokens spares their personal tokens and Slack link, which anyone who knew the old password could have made.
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
func (d *Directory) own(ctx context.Context, by Caller, fn func(accountTx, *models.Person) error, locks ...string) error {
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
	}, locks...)
}

// MaxNameLength is the most characters in a person's name.
const MaxNameLength = 64

// ProfileState describes what people set about themselves, for the form that changes it.
func ProfileState(person *models.Person) forms.State {
	return forms.State{"your name": person.Name, "your time zone": person.TimeZone}
}

// SetProfile replaces the caller's name and time zone. Either may be empty.
func (d *Directory) SetProfile(ctx context.Context, by Caller, name, timeZone string) error {
	return d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		if err := by.Shown.Require(ProfileState(person)); err != nil {
			return err
		}
		name, err := checkDisplayName(name)
		if err != nil {
			return err
		}
		timeZone = strings.TrimSpace(timeZone)
		if _, err := zone.Load(timeZone); err != nil {
			return api.Problemf(api.ProblemInvalidRequest, "%v", err)
		}
		if err := d.rename(tx, by.Actor(), person, name); err != nil || timeZone == person.TimeZone {
			return err
		}
		if err := tx.Model(person).Update("time_zone", timeZone).Error; err != nil {
			return err
		}
		return d.recordText(tx, audit.TimeZoneSet, by.Actor(), person, timeZone)
	})
}

func (d *Directory) rename(tx accountTx, actor string, person *models.Person, name string) error {
	if name == person.Name {
		return nil
	}
	if err := tx.Model(person).Update("name", name).Error; err != nil {
		return err
	}
	return d.recordText(tx, audit.PersonRenamed, actor, person, name)
}

// checkDisplayName returns a name as it is stored. A name is shown beside the person's address, so it
// must not hold what looks like another address, or anything that hides or reorders the true one.
func checkDisplayName(text string) (string, error) {
	name := norm.NFC.String(strings.Join(strings.Fields(text), " "))
	runes := []rune(name)
	switch odd := slices.IndexFunc(runes, func(r rune) bool { return !fitsInName(r) }); {
	case len(runes) > MaxNameLength:
		return "", api.Problemf(api.ProblemInvalidRequest, "A name can have at most %d characters, and this one has %d.", MaxNameLength, len(runes))
	case strings.Contains(norm.NFKC.String(name), "@"):
		return "", api.Problemf(api.ProblemInvalidRequest, "A name cannot hold an @, since it could pass for an address. Yours is shown beside it.")
	case odd >= 0:
		return "", api.Problemf(api.ProblemInvalidRequest, "A name can hold letters, digits, spaces and punctuation, and %U is none of those.", runes[odd])
	case name != "" && !strings.ContainsFunc(name, unicode.IsLetter):
		return "", api.Problemf(api.ProblemInvalidRequest, "A name needs at least one letter.")
	}
	return name, nil
}

func fitsInName(r rune) bool {
	invisible := unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
	return r == ' ' || (unicode.In(r, unicode.Letter, unicode.Mn, unicode.Mc, unicode.Nd, unicode.Punct) && !invisible)
}

// providersName returns as much of a name from a sign-in provider as can be used, which may be nothing.
// No one can be asked to correct it, and it must not keep anyone from signing in.
func providersName(text string) string {
	kept := slices.DeleteFunc([]rune(text), func(r rune) bool { return !fitsInName(r) && !unicode.IsSpace(r) })
	name, _ := checkDisplayName(string(kept[:min(len(kept), MaxNameLength)]))
	return name
}

// Limits on a password's length, in characters.
const (
	MinPasswordLength = 8
	maxPasswordLength = 1024
)

const (
	hashFormat = "$argon2id$v=19$m=%d,t=%d,p=%d$%s"
	hashLength = 32
)

// cost is stored with each hash, so it can be raised without breaking old ones.
type cost struct {
	memoryKiB, passes uint32
	threads           uint8
}

var (
	currentCost = cost{memoryKiB: 19 << 10, passes: 2, threads: 1}
	// hashing bounds the memory that a burst of sign-ins can take.
	hashing = make(chan struct{}, 2)
	// decoyHash is checked when there is no account, so that timing does not tell which addresses have one.
	decoyHash = sync.OnceValue(func() string { return encodeHash(rand.Text()) })
)

func hashPassword(password string) (string, error) {
	if length := utf8.RuneCountInString(password); length < MinPasswordLength || length > maxPasswordLength {
		return "", api.Problemf(api.ProblemInvalidRequest, "A password needs %d to %d characters.", MinPasswordLength, maxPasswordLength)
	}
	return encodeHash(password), nil
}

func encodeHash(password string) string {
	salt := []byte(rand.Text())
	encode := base64.RawStdEncoding.EncodeToString
	return fmt.Sprintf(hashFormat, currentCost.memoryKiB, currentCost.passes, currentCost.threads,
		encode(salt)+"$"+encode(currentCost.derive(password, salt)))
}

func passwordMatches(encoded, password string) bool {
	var c cost
	var rest string
	if _, err := fmt.Sscanf(encoded, hashFormat, &c.memoryKiB, &c.passes, &c.threads, &rest); err != nil || c.passes == 0 || c.threads == 0 {
		return false
	}
	saltText, hashText, _ := strings.Cut(rest, "$")
	salt, saltErr := base64.RawStdEncoding.DecodeString(saltText)
	hash, hashErr := base64.RawStdEncoding.DecodeString(hashText)
	return saltErr == nil && hashErr == nil && subtle.ConstantTimeCompare(hash, c.derive(password, salt)) == 1
}

// derive normalizes first, since keyboards differ in how they compose accented letters.
func (c cost) derive(password string, salt []byte) []byte {
	hashing <- struct{}{}
	defer func() { <-hashing }()
	return argon2.IDKey([]byte(norm.NFKC.String(password)), salt, c.passes, c.memoryKiB, c.threads, hashLength)
}

// ThrottleWindow is how long a failed sign-in counts.
const ThrottleWindow = 15 * time.Minute

// Failed sign-ins allowed in the window. The limit for one account from everywhere
// is the looser one, so that a single stranger cannot lock a reviewer out.
const (
	maxFailuresPerPair    = 5
	maxFailuresPerAccount = 50
	maxFailuresPerAddress = 100
)

type attempt models.SignInAttempt

func newAttempt(email, address string) attempt {
	return attempt{Account: canon.Digest("sign-in", NormalizeEmail(email)), Address: hostOf(address)}
}

// hostOf gives all of one host's addresses the same name.
func hostOf(address string) string {
	ip, err := netip.ParseAddr(address)
	switch {
	case err != nil:
		return models.Storable(address)
	case ip.Unmap().Is4():
		return ip.Unmap().String()
	}
	// One IPv6 host has a whole /64 to itself.
	return netip.PrefixFrom(ip, 64).Masked().String()
}

// admit counts the attempt as a failure before the password is checked, so that
// parallel guesses cannot pass the limit. The count is in the database, and so holds across servers.
func (a attempt) admit(tx *models.Tx) (err error) {
	tx.Lock("sign-in attempts")
	if a.At, err = tx.Now(); err != nil {
		return err
	}
	if err := tx.Where("at <= ?", a.At.Add(-ThrottleWindow)).Delete(&models.SignInAttempt{}).Error; err != nil {
		return err
	}
	var failures struct{ Pair, Account, Address int }
	err = tx.Raw(`SELECT COUNT(*) FILTER (WHERE account = @Account AND address = @Address) AS pair,
			COUNT(*) FILTER (WHERE account = @Account) AS account,
			COUNT(*) FILTER (WHERE address = @Address) AS address
		FROM sign_in_attempts WHERE account = @Account OR address = @Address`, a).Scan(&failures).Error
	if err != nil {
		return err
	}
	if failures.Pair >= maxFailuresPerPair || failures.Account >= maxFailuresPerAccount || failures.Address >= maxFailuresPerAddress {
		return api.Problemf(api.ProblemThrottled, "Too many failed sign-ins. Try again in %.0f minutes, or ask an admin to reset your password.",
			ThrottleWindow.Minutes()).After(ThrottleWindow)
	}
	return tx.Create(new(models.SignInAttempt(a))).Error
}

func (a attempt) forgive(tx *models.Tx) error {
	return tx.Where("account = ? AND address = ?", a.Account, a.Address).Delete(&models.SignInAttempt{}).Error
}

// forgiveAll forgets the failed sign-ins at an account from everywhere, since what made them fail has been put right.
func forgiveAll(tx *models.Tx, person *models.Person) error {
	return tx.Exec("DELETE FROM sign_in_attempts WHERE account = ?", newAttempt(person.Email, "").Account).Error
}
