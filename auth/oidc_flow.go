package auth

import (
	"cmp"
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// FlowLifetime is how long someone may take at the provider.
const FlowLifetime = 10 * time.Minute

// Errand is why someone signs in.
type Errand struct {
	// Next is the page to go on to.
	Next string
	// Again has the provider ask who they are even if it knows.
	Again bool
}

// flow is one trip to the provider. The browser keeps it, so any server can finish it and a stranger
// can make none store anything. State, nonce and verifier are digests of all of it: a changed flow matches no answer.
type flow struct {
	Errand
	Secret    string
	StartedAt models.Instant
}

func (f flow) derive(purpose string) string {
	return strings.TrimPrefix(canon.Digest("sign-in "+purpose, f), "sha256:")
}

func (f flow) state() string    { return f.derive("state") }
func (f flow) nonce() string    { return f.derive("nonce") }
func (f flow) verifier() string { return f.derive("verifier") }

var (
	errNoProvider = api.Problemf(api.ProblemNotFound, "Single sign-on is not set up here.")
	errStaleFlow  = api.Problemf(api.ProblemUnauthenticated, "This sign-in has expired, was already used, or began in another browser. Start again.")
)

// BeginSSO returns the provider's address to send a browser to, and a ticket that only that browser may hold.
func (d *Directory) BeginSSO(ctx context.Context, errand Errand, callback string) (address, ticket string, err error) {
	if d.options.Provider == nil {
		return "", "", errNoProvider
	}
	f := flow{Errand: errand, Secret: newSecret("")}
	f.Next = models.Storable(f.Next)
	if f.StartedAt, err = d.db.Now(ctx); err != nil {
		return "", "", err
	}
	address, err = d.options.Provider.authorizationURL(ctx, f, callback)
	return address, base64.RawURLEncoding.EncodeToString(canon.Marshal(f)), err
}

// Arrival is how a trip to the provider ended.
type Arrival struct {
	Errand
	Session string
	// Changed is the person, if their votes now count differently. It is set on a refusal too.
	Changed *models.Person
}

// FinishSSO takes the query with which the provider sent the browser back. Its errors are safe to log.
func (d *Directory) FinishSSO(ctx context.Context, ticket string, answer url.Values, callback, address string) (Arrival, error) {
	if d.options.Provider == nil {
		return Arrival{}, errNoProvider
	}
	f, ok := flowOf(ticket, answer.Get("state"))
	if !ok {
		return Arrival{}, errStaleFlow
	}
	arrival := Arrival{Errand: f.Errand}
	if answer.Get("code") == "" {
		return arrival, api.Problemf(api.ProblemUnauthenticated, "%s", strings.TrimSpace(
			"The provider did not sign you in. "+errorCodePattern.FindString(answer.Get("error"))))
	}
	who, err := d.options.Provider.identify(ctx, f, answer.Get("code"), callback)
	if err != nil {
		return arrival, err
	}

	// A refusal commits too: the flow is spent, and access that the provider took away stays away.
	var refusal *api.Problem
	err = d.change(ctx, func(tx accountTx) error {
		if err := f.spend(tx); err != nil {
			return err
		}
		entry := &ssoEntry{Directory: d, tx: tx, who: who}
		session, err := entry.admit(f, address)
		if arrival.Session = session; entry.changed {
			arrival.Changed = entry.person
		}
		if refusal, _ = errors.AsType[*api.Problem](err); refusal != nil {
			return entry.recordRefusal(refusal, address)
		}
		return err
	})
	switch {
	case err != nil:
		return Arrival{Errand: f.Errand}, err
	case refusal != nil:
		return arrival, refusal
	}
	return arrival, nil
}

func flowOf(ticket, state string) (f flow, ok bool) {
	text, err := base64.RawURLEncoding.DecodeString(ticket)
	if err != nil || json.Unmarshal(text, &f) != nil {
		return flow{}, false
	}
	return f, subtle.ConstantTimeCompare([]byte(f.state()), []byte(state)) == 1
}

// spend remembers a flow for as long as it could otherwise be used.
func (f flow) spend(tx accountTx) error {
	if f.StartedAt > tx.now || f.StartedAt <= tx.now.Add(-FlowLifetime) {
		return errStaleFlow
	}
	if err := tx.Where("person_id = '' AND expires_at BETWEEN 1 AND ?", tx.now).Delete(&models.Credential{}).Error; err != nil {
		return err
	}
	spent := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&models.Credential{
		Hash: hashSecret(f.state()), Kind: models.CredentialSpentFlow, CreatedAt: tx.now, ExpiresAt: f.StartedAt.Add(FlowLifetime),
	})
	if spent.Error == nil && spent.RowsAffected == 0 {
		return errStaleFlow
	}
	return spent.Error
}

// clockSkew is how far the provider's clock may be from the database's.
const clockSkew = time.Minute

var (
	errUnverified        = api.Problemf(api.ProblemForbidden, "The provider gave no verified e-mail address for you, and Twokey needs one.")
	errNoAccount         = api.Problemf(api.ProblemForbidden, "You have no account here. Ask an admin to add your address.")
	errDisabled          = api.Problemf(api.ProblemForbidden, "Your account is disabled.")
	errNoRole            = api.Problemf(api.ProblemForbidden, "You have no role in Twokey. Ask whoever manages your access for one.")
	errUnverifiedAtEntra = api.Problemf(api.ProblemForbidden, "Microsoft Entra ID gave no verified e-mail address for you, and Twokey needs one. "+
		"The app's registration must add the optional claims email and xms_edov to the ID token, and your address must be in a verified domain.")
	errNotAskedAgain = api.Problemf(api.ProblemForbidden,
		"The provider did not confirm that you signed in just now. It must honour max_age and send auth_time.")
)

// ssoEntry turns an identity into a person and a session, within one transaction.
type ssoEntry struct {
	*Directory
	tx  accountTx
	who identity

	person  *models.Person
	changed bool
}

func (e *ssoEntry) admit(f flow, address string) (session string, err error) {
	if err := e.noteGroupsSent(); err != nil {
		return "", err
	}
	if e.who.email == "" && e.who.fromEntra {
		return "", errUnverifiedAtEntra
	}
	if e.who.email == "" {
		return "", errUnverified
	}
	if err := e.findPerson(); err != nil {
		return "", err
	}
	if e.person.DisabledAt != 0 {
		return "", errDisabled
	}
	if e.person.SSOSuspended {
		return "", errSuspended
	}
	if err = e.requireGroups(); err == nil {
		err = e.keepLastAdmin()
	}
	if err != nil {
		if e.linked() {
			err = cmp.Or(e.noteAddress(), err)
		}
		return "", err
	}
	if err := e.link(); err != nil {
		return "", err
	}
	if err := e.mapAccess(); err != nil {
		return "", err
	}
	if err := e.noteAddress(); err != nil {
		return "", err
	}
	if len(e.person.Roles) == 0 {
		return "", errNoRole
	}
	if err := e.rename(e.tx, audit.System, e.person, cmp.Or(e.who.name, e.person.Name)); err != nil {
		return "", err
	}
	signedInAt := min(e.who.signedInAt, e.tx.now)
	if e.who.signedInAt > e.tx.now.Add(clockSkew) {
		signedInAt = 0
	}
	if f.Again && signedInAt < f.StartedAt.Add(-clockSkew) {
		return "", errNotAskedAgain
	}
	return e.startSession(e.tx, e.person, address, e.who.issuer, signedInAt)
}

// findPerson goes by the identity, then by the address, and only then creates an account.
func (e *ssoEntry) findPerson() (err error) {
	e.person, err = personLinkedTo(e.tx.DB, e.who.issuer, e.who.subject)
	if e.person != nil || err != nil {
		return err
	}
	switch holders, err := peopleKnownAs(e.tx.DB, e.who.email); {
	case err != nil:
		return err
	case len(holders) > 0:
		e.person = holders[0]
		return nil
	case !e.options.Provider.MapsRoles():
		return errNoAccount
	}
	// After a restore, a newcomer may be someone who joined since the backup and was then disabled.
	switch suspended, err := AnySuspended(e.tx.DB); {
	case err != nil:
		return err
	case suspended:
		return errSuspended
	}
	if err := e.requireGroups(); err != nil {
		return err
	}
	person := &models.Person{Email: e.who.email}
	if person.Roles, person.Groups = e.accessOf(person); len(person.Roles) == 0 {
		return errNoRole
	}
	e.person = person
	return e.insert(e.tx, audit.System, person)
}

func (e *ssoEntry) linked() bool {
	return e.person.Issuer == e.who.issuer && e.person.Subject == e.who.subject
}

func (e *ssoEntry) link() error {
	person := e.person
	switch {
	case e.linked():
		return nil
	case person.Issuer == e.who.issuer:
		return api.Problemf(api.ProblemForbidden,
			"The account for %s belongs to another identity at the provider. If that was you, ask an admin to unlink it.", e.who.email)
	}
	// A disabled account with this address was this human's, and what it asked for or owns is still theirs.
	holders, err := peopleKnownAs(e.tx.DB, e.who.email)
	if err != nil {
		return err
	}
	for _, former := range holders {
		if former.DisabledAt != 0 {
			person.Aliases = append(person.Aliases, slices.DeleteFunc(former.Addresses(), person.KnownAs)...)
		}
	}
	person.Issuer, person.Subject = e.who.issuer, e.who.subject
	if err := e.tx.Select("issuer", "subject", "aliases").Updates(person).Error; err != nil {
		return err
	}
	// The account has its holder now, so a link that is still about must not give it a second.
	if err := revoke(e.tx, person, models.CredentialInvitation); err != nil {
		return err
	}
	return e.note(audit.PersonLinked, audit.Details{Issuer: person.Issuer})
}

// accessOf returns what the mappings give, and what the person has where there is no mapping.
func (e *ssoEntry) accessOf(person *models.Person) ([]models.Role, []string) {
	provider, roles, groups := e.options.Provider, person.Roles, person.Groups
	if provider.MapsRoles() {
		roles = mapped[models.Role](provider.config.Roles, e.who.values)
	}
	if provider.MapsGroups() {
		groups = mapped[string](provider.config.Groups, e.who.values)
	}
	return roles, groups
}

func (e *ssoEntry) mapAccess() error {
	roles, groups := e.accessOf(e.person)
	if slices.Equal(roles, e.person.Roles) && slices.Equal(groups, e.person.Groups) {
		return nil
	}
	if e.changed = true; len(roles) == 0 {
		if err := revoke(e.tx, e.person); err != nil {
			return err
		}
	}
	return e.saveAccess(e.tx, audit.System, e.person, roles, groups)
}

// noteAddress keeps a new address beside the account's own, which actions and the log already name.
// It does so even if it then refuses, so that the person's open sessions are barred as that requester too.
func (e *ssoEntry) noteAddress() error {
	person, email := e.person, e.who.email
	if !person.KnownAs(email) {
		person.Aliases, e.changed = append(person.Aliases, email), true
		if err := e.tx.Select("aliases").Updates(person).Error; err != nil {
			return err
		}
		if err := e.note(audit.AliasAdded, audit.Details{Alias: email}); err != nil {
			return err
		}
	}
	if email == person.Email {
		return nil
	}
	return requireSoleHolder(e.tx.DB, person, email)
}

func (e *ssoEntry) note(event audit.Type, details audit.Details) error {
	details.Subject = e.person.Email
	return e.audit.Append(e.tx.Tx, audit.Entry{Type: event, Actor: audit.System, Details: details})
}

func (e *ssoEntry) recordRefusal(refusal *api.Problem, address string) error {
	details := audit.Details{Issuer: e.who.issuer}
	if e.person != nil {
		details.Subject = e.person.Email
	}
	return e.audit.Append(e.tx.Tx, audit.Entry{
		Type: audit.SignInFailed, Actor: audit.System, Details: details, Payload: &audit.Payload{Address: address, Text: refusal.Detail},
	})
}
