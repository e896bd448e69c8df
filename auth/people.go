package auth

import (
	"cmp"
	"context"
	"net/mail"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

const maxEmailLength = 254

// peopleLock makes changes to accounts take turns with each other and with new credentials,
// so that no session or token outlives the disabling of its person.
const peopleLock = "people"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

// NewPerson is an account to create.
type NewPerson struct {
	Email  string
	Roles  []models.Role
	Groups []string
	// Password is nil for a person who will choose one through an invitation.
	Password *string
	// WithoutLink leaves the invitation to HandOver.
	WithoutLink bool
}

// NormalizeEmail returns the form in which addresses are stored and compared.
func NormalizeEmail(email string) string { return strings.ToLower(strings.TrimSpace(email)) }

func checkEmail(text string) (string, error) {
	email := NormalizeEmail(text)
	parsed, err := mail.ParseAddress(email)
	if err != nil || parsed.Address != email || len(email) > maxEmailLength || strings.ContainsFunc(email, unreadable) {
		return "", api.Problemf(api.ProblemInvalidRequest, "%q is not an e-mail address.", text)
	}
	return email, nil
}

// unreadable characters would let two accounts look like one, in the console and in the log.
func unreadable(r rune) bool { return r == unicode.ReplacementChar || !unicode.IsPrint(r) }

func checkName(what, name string) error {
	if !namePattern.MatchString(name) {
		return api.Problemf(api.ProblemInvalidRequest, "%q is not a valid %s: use letters, digits, _, . and -.", name, what)
	}
	return nil
}

func checkGroup(name string) error {
	if words := strings.Fields(name); len(words) > 1 && checkName("group", strings.Join(words, "-")) == nil {
		return api.Problemf(api.ProblemInvalidRequest, "%q is not a valid group, since it has a space. Write %s for one group, and put commas between several.",
			name, strings.ToLower(strings.Join(words, "-")))
	}
	return checkName("group", name)
}

func checkAccess(roles []models.Role, groups []string) ([]models.Role, []string, error) {
	if len(roles) == 0 {
		return nil, nil, api.Problemf(api.ProblemInvalidRequest, "A person needs at least one role: reviewer, auditor or admin.")
	}
	for _, role := range roles {
		if !slices.Contains(models.Roles(), role) {
			return nil, nil, api.Problemf(api.ProblemInvalidRequest, "%q is not a role: use reviewer, auditor or admin.", role)
		}
	}
	lowered := make([]string, len(groups))
	for i, group := range groups {
		group = strings.Trim(group, " ")
		if err := checkGroup(group); err != nil {
			return nil, nil, err
		}
		lowered[i] = strings.ToLower(group)
	}
	slices.Sort(lowered)
	return slices.Compact(slices.Sorted(slices.Values(roles))), slices.Compact(lowered), nil
}

// Check returns the account as it would be stored. It hashes any password, which is too slow to do inside a transaction.
func (n NewPerson) Check() (person *models.Person, err error) {
	person = &models.Person{}
	if person.Email, err = checkEmail(n.Email); err != nil {
		return nil, err
	}
	if person.Roles, person.Groups, err = checkAccess(n.Roles, n.Groups); err != nil {
		return nil, err
	}
	if n.Password != nil {
		person.PasswordHash, err = hashPassword(*n.Password)
	}
	return person, err
}

// AddPerson creates an account. Without a password, it returns the secret of an invitation, unless passwords are off.
func (d *Directory) AddPerson(ctx context.Context, by Caller, account NewPerson) (invitation string, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return "", err
	}
	if account.Password != nil && d.options.PasswordsOff {
		return "", errPasswordsOff
	}
	person, err := account.Check()
	if err != nil {
		return "", err
	}
	err = d.change(ctx, func(tx accountTx) error {
		if err := d.insert(tx, by.Actor(), person); err != nil {
			return err
		}
		if err := d.requireApproval(tx, by); err != nil || account.Password != nil || account.WithoutLink || d.options.PasswordsOff {
			return err
		}
		invitation, err = d.invite(tx, by, person)
		return err
	})
	return invitation, err
}

func (d *Directory) insert(tx accountTx, actor string, person *models.Person) error {
	if err := requireSoleHolder(tx.DB, person, person.Email); err != nil {
		return err
	}
	person.ID, person.CreatedAt = models.NewID("per", tx.now), tx.now
	created := tx.Clauses(clause.OnConflict{DoNothing: true}).Create(person)
	if created.Error != nil {
		return created.Error
	}
	if created.RowsAffected == 0 {
		return api.Problemf(api.ProblemAlreadyExists, "%s already has an account.", person.Email)
	}
	return d.log(tx, audit.Entry{
		Type: audit.PersonAdded, Actor: actor,
		Details: audit.Details{Subject: person.Email, Roles: person.Roles, Groups: person.Groups},
	})
}

// People lists every account, the active ones first.
func (d *Directory) People(ctx context.Context, by Caller) (people []*models.Person, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	err = d.db.Read(ctx).Order("disabled_at <> 0, email").Find(&people).Error
	return people, err
}

// Person returns the account with an id.
func (d *Directory) Person(ctx context.Context, by Caller, id string) (*models.Person, error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	person, err := models.Find[models.Person](d.db.Read(ctx).Where("id = ?", models.Storable(id)))
	if person == nil && err == nil {
		err = api.Problemf(api.ProblemNotFound, "There is no such person.")
	}
	return person, err
}

// accountTx is a transaction that holds peopleLock, with the time at which it got it.
type accountTx struct {
	*models.Tx
	now models.Instant
}

// change runs a transaction that creates or changes an account. It takes any other locks first.
func (d *Directory) change(ctx context.Context, fn func(accountTx) error, locks ...string) error {
	return d.db.Write(ctx, func(tx *models.Tx) error {
		for _, name := range locks {
			tx.Lock(name)
		}
		tx.Lock(peopleLock)
		now, err := tx.Now()
		if err != nil {
			return err
		}
		return fn(accountTx{Tx: tx, now: now})
	})
}

// manage is change for an admin's work on one existing person.
func (d *Directory) manage(ctx context.Context, by Caller, email string, fn func(accountTx, *models.Person) error) error {
	if err := by.Require(models.RoleAdmin); err != nil {
		return err
	}
	return d.change(ctx, func(tx accountTx) error {
		person, err := personByEmail(tx.DB, email)
		if err != nil {
			return err
		}
		if person == nil {
			return api.Problemf(api.ProblemNotFound, "No one has the address %q.", email)
		}
		return fn(tx, person)
	})
}

func personByEmail(db *gorm.DB, email string) (*models.Person, error) {
	return models.Find[models.Person](db.Where("email = ?", models.Storable(NormalizeEmail(email))))
}

func requireActive(person *models.Person) error {
	if person.DisabledAt != 0 {
		return api.Problemf(api.ProblemInvalidRequest, "%s is disabled.", person.Email)
	}
	if len(person.Roles) == 0 {
		return api.Problemf(api.ProblemInvalidRequest, "%s has no role.", person.Email)
	}
	return nil
}

// revoke deletes the person's credentials of the given kinds, or of every kind if none is given.
func revoke(tx accountTx, person *models.Person, kinds ...models.CredentialKind) error {
	query := tx.Where("person_id = ?", person.ID)
	if len(kinds) > 0 {
		query = query.Where("kind IN ?", kinds)
	}
	return query.Delete(&models.Credential{}).Error
}

func (d *Directory) record(tx accountTx, event audit.Type, by Caller, subject *models.Person) error {
	return d.log(tx, audit.Entry{Type: event, Actor: by.Actor(), Details: audit.Details{Subject: subject.Email}})
}

// recordText keeps what a person wrote in the event's payload, and so out of what can never be erased.
func (d *Directory) recordText(tx accountTx, event audit.Type, actor string, subject *models.Person, text string) error {
	return d.log(tx, audit.Entry{
		Type: event, Actor: actor, Details: audit.Details{Subject: subject.Email}, Payload: &audit.Payload{Text: text},
	})
}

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
		if err := d.requireApproval(tx, by); err != nil {
			return err
		}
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
	made := audit.Entry{Type: audit.PersonInvited, Actor: by.Actor(), Details: audit.Details{Subject: person.Email}}
	if by.Person != nil {
		made.Details.LinkSeenBy = by.Person.Holders()
	}
	if err := d.log(tx, made); err != nil {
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
	if person == nil {
		return nil, cmp.Or[error](err, errInvitationExpired)
	}
	_, err = d.whoSawLink(db, person)
	return person, err
}

// AcceptInvitation sets the person's password, ends their passkeys and other sessions, and returns a new session.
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
		if err := d.takeOver(tx, person); err != nil {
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

// takeOver gives the account to whoever has used its link, so no earlier holder may keep a way in.
func (d *Directory) takeOver(tx accountTx, person *models.Person) error {
	seenBy, err := d.whoSawLink(tx.DB, person)
	if err != nil {
		return err
	}
	if len(person.LinkSeenBy) > 0 {
		err = d.cutOff(tx, Caller{Person: person}, person) // It may have been an admin who held it until now.
	} else {
		err = cmp.Or(d.removePasskeys(tx, Caller{Person: person}, person), d.unlinkSlack(tx, Caller{Person: person}, person))
	}
	if err != nil {
		return err
	}
	return setLinkSeenBy(tx, person, seenBy)
}

func (d *Directory) setPassword(tx accountTx, person *models.Person, hash string, keepTokens bool) error {
	if err := tx.Model(person).Updates(map[string]any{"password_hash": hash, "password_suspended": false}).Error; err != nil {
		return err
	}
	if !keepTokens {
		if _, err := d.revokeTokens(tx, Caller{Person: person}, person, func(models.Credential) bool { return true }); err != nil {
			return err
		}
		if err := d.unlinkSlack(tx, Caller{Person: person}, person); err != nil {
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
		if err := d.log(tx, audit.Entry{Type: audit.SetupLinkIssued, Actor: audit.System}); err != nil {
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
	person, err := NewPerson{Email: email, Roles: []models.Role{models.RoleAdmin}, Password: &password}.Check()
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
