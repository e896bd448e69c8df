package auth

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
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
	if err := tx.Where("person_id = '' AND expires_at <= ?", tx.now).Delete(&models.Credential{}).Error; err != nil {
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
