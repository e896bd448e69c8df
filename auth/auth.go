// Package auth keeps people, agents and their credentials. Only hashes of credentials are stored.
package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
)

// How long each kind of credential lasts. Tokens and agent keys last until they are revoked.
// The two limits on a session are defaults.
const (
	SessionLifetime    = 12 * time.Hour
	SessionIdle        = 2 * time.Hour
	InvitationLifetime = 72 * time.Hour
	SetupLifetime      = time.Hour
)

// Prefixes let secret scanners, and people, tell what a leaked string is.
const (
	agentKeyPrefix = "twk_agent_"
	tokenPrefix    = "twk_user_"
)

// Directory is the people and agents of a deployment.
type Directory struct {
	db      *models.DB
	audit   *audit.Log
	options Options
	// agents and tokenHolders find a request's credential by its hash. Each request reads its own afresh.
	agents       *models.Loader[*models.Agent]
	tokenHolders *models.Loader[*tokenHolder]
	agentsByName *models.Loader[*models.Agent]
	signIns      *atomic.Pointer[signIns]
	// approved is set by Under.
	approved bool
}

// New returns the directory kept in db.
func New(db *models.DB, log *audit.Log) *Directory {
	return &Directory{
		db: db, audit: log, options: DefaultOptions(), signIns: &atomic.Pointer[signIns]{},
		agents:       models.RowLoader(db, "FROM agents WHERE key_hash IN ? AND revoked_at = 0", func(a *models.Agent) string { return a.KeyHash }),
		agentsByName: models.RowLoader(db, "FROM agents WHERE name IN ?", func(a *models.Agent) string { return a.Name }),
		// A token is issued with no end, so there is no clock to read.
		tokenHolders: models.RowLoader(db, `FROM (SELECT people.*, hash, suspended FROM credentials JOIN people ON people.id = person_id
			WHERE hash IN ? AND kind = 'token' AND expires_at = 0) AS holders`, func(h *tokenHolder) string { return h.Hash }),
	}
}

// Caller is who is asking: a person, an agent or the operator.
type Caller struct {
	Person *models.Person
	// Via is how the person proved who they are.
	Via models.CredentialKind
	// SignedInAt is when they did so for this session. It is zero for a token, and if a provider did not say.
	SignedInAt models.Instant
	// SessionBegan is when their session did, whatever a provider said. NewPasskey is true if another has lately added a passkey.
	SessionBegan models.Instant
	NewPasskey   bool
	Agent        *models.Agent
	// Token is set if the agent came with an OAuth access token in place of its key.
	Token AccessToken
	// Shown is the state on the page from which a person sent a form, or nil. A change that depends on it compares it.
	Shown forms.State
	// Signature is what a passkey answered for the form, or nil. Only what it is meant to sign can check it.
	Signature *passkey.Signature

	operator bool
}

// Operator is the caller behind a command. Holding the deployment's secret, it may manage accounts.
func Operator() Caller { return Caller{operator: true} }

// Actor names the caller in the audit log.
func (c Caller) Actor() string {
	switch {
	case c.Person != nil:
		return "person:" + c.Person.Email
	case c.Agent != nil:
		return "agent:" + c.Agent.Name
	case c.operator:
		return audit.Operator
	}
	return audit.System
}

// Origin returns whose actions and runs the caller has. It is zero for anyone but an agent.
func (c Caller) Origin() models.Origin {
	if c.Agent == nil {
		return models.Origin{}
	}
	return models.Origin{Agent: c.Agent.Name, Identity: c.Token.Identity}
}

// Name is the caller as people know them.
func (c Caller) Name() string { return ActorName(c.Actor()) }

// ActorName strips the kind from an actor in the audit log.
func ActorName(actor string) string {
	if _, name, ok := strings.Cut(actor, ":"); ok {
		return name
	}
	return actor
}

// ActsAs reports whether the caller is the operator, or a person with the role.
func (c Caller) ActsAs(role models.Role) bool { return c.operator || c.Person.Has(role) }

// Require returns a problem unless the caller acts as the role.
func (c Caller) Require(role models.Role) error {
	if c.ActsAs(role) {
		return nil
	}
	return api.Problemf(api.ProblemForbidden, "This needs the %s role.", role)
}

var errUnauthenticated = api.Problemf(api.ProblemUnauthenticated, "The credential is missing, wrong, expired or revoked.")

// Bearer returns the agent or person to whom an API credential belongs.
func (d *Directory) Bearer(ctx context.Context, secret string) (Caller, error) {
	if !strings.HasPrefix(secret, agentKeyPrefix) {
		return d.holderOf(ctx, secret)
	}
	switch agent, err := d.agents.Load(ctx, hashSecret(secret)); {
	case agent == nil:
		return Caller{}, cmp.Or[error](err, errUnauthenticated)
	case agent.KeySuspended:
		return Caller{}, errSuspended
	default:
		return Caller{Agent: agent}, nil
	}
}

func (d *Directory) holderOf(ctx context.Context, token string) (Caller, error) {
	switch holder, err := d.tokenHolders.Load(ctx, hashSecret(token)); {
	case holder != nil && holder.Suspended:
		return Caller{}, errSuspended
	case holder == nil || holder.DisabledAt != 0:
		return Caller{}, cmp.Or[error](err, errUnauthenticated)
	default:
		return Caller{Person: &holder.Person, Via: models.CredentialToken}, nil
	}
}

// tokenHolder is a person with one of their tokens.
type tokenHolder struct {
	models.Person
	Hash      string
	Suspended bool
}

// valid selects the credential that a secret matches, if it has not expired.
func valid(db *gorm.DB, kind models.CredentialKind, secret string, now models.Instant) *gorm.DB {
	return db.Model(&models.Credential{}).
		Where("hash = ? AND kind = ? AND (expires_at = 0 OR expires_at > ?)", hashSecret(secret), kind, now)
}

// issue stores a new credential's hash and returns its secret.
func issue(tx accountTx, credential models.Credential, lifetime time.Duration) (string, error) {
	secret := newSecret("")
	if credential.Kind == models.CredentialToken {
		secret = newSecret(tokenPrefix)
	}
	return secret, keep(tx, secret, credential, lifetime)
}

// keep stores the hash of a credential's secret. It also clears the person's expired ones.
func keep(tx accountTx, secret string, credential models.Credential, lifetime time.Duration) error {
	credential.CreatedAt, credential.UsedAt, credential.ExpiresAt = tx.now, tx.now, tx.now.Add(lifetime)
	if credential.Kind == models.CredentialToken {
		credential.ExpiresAt = 0
	}
	credential.Hash = hashSecret(secret)
	if err := tx.Where("person_id = ? AND expires_at BETWEEN 1 AND ?", credential.PersonID, tx.now).Delete(&models.Credential{}).Error; err != nil {
		return err
	}
	return tx.Create(&credential).Error
}

func newSecret(prefix string) string { return prefix + strings.ToLower(rand.Text()+rand.Text()) }

// hashSecret needs no stretching: every secret is 256 random bits, but for those of Slack, which last minutes and open nothing alone.
func hashSecret(secret string) string { return canon.DigestBytes([]byte(secret)) }

// Options says how people sign in, and for how long.
type Options struct {
	// SessionLifetime ends a session however busy it is, and SessionIdle one that goes unused.
	SessionLifetime, SessionIdle time.Duration
	// Provider is nil without single sign-on.
	Provider     *Provider
	PasswordsOff bool
	// Slack is true if the server has a Slack app, to which people can link their accounts.
	Slack bool
}

// DefaultOptions is passwords alone.
func DefaultOptions() Options {
	return Options{SessionLifetime: SessionLifetime, SessionIdle: SessionIdle}
}

// With returns the same directory under other options.
func (d *Directory) With(options Options) *Directory {
	changed := *d
	changed.options = options
	return &changed
}

// Options returns the options in force.
func (d *Directory) Options() Options { return d.options }

var errPasswordsOff = api.Problemf(api.ProblemForbidden,
	"Passwords are turned off here, and invitations and the first-run link with them. Use single sign-on.")

func (d *Directory) requirePasswords() error {
	if d.options.PasswordsOff {
		return errPasswordsOff
	}
	return nil
}

// hasWayIn reports whether the person has set up a way of signing in that is turned on.
func (d *Directory) hasWayIn(person *models.Person) bool {
	provider := d.options.Provider
	return (person.PasswordHash != "" && !d.options.PasswordsOff) || (provider != nil && person.Issuer == provider.config.Issuer)
}
