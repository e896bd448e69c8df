package auth

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// Set-up ends when a second person signs in. From then on no admin widens access alone.
// The audit log says who has signed in, so nothing that an admin does can bring set-up back.

// ErrNeedsApproval refuses a change that is sound, and that only a request or the operator can make.
var ErrNeedsApproval = api.Problemf(api.ProblemForbidden, "This widens access, so a second person must approve it.")

// signIns is who has ever signed in, as of an event. It is never changed in place.
type signIns struct {
	people map[string]bool
	lastID int64
}

func (s *signIns) pastSetUp() bool { return s != nil && len(s.people) > 1 }

// readSignIns reads on from where it last stopped. Sign-ins take turns, so their ids commit in order.
func (d *Directory) readSignIns(db *gorm.DB) (*signIns, error) {
	known := signIns{people: map[string]bool{}}
	if earlier := d.signIns.Load(); earlier != nil {
		known = *earlier
		known.people = maps.Clone(earlier.people)
	}
	records, err := d.audit.Since(db, audit.SignedIn, known.lastID)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		// An event that was tampered with names no one, and so can only end set-up sooner.
		known.people[record.Details.Subject], known.lastID = true, record.ID
	}
	d.signIns.Store(&known)
	return &known, nil
}

// PastSetUp reports whether a second person has ever signed in.
func (d *Directory) PastSetUp(ctx context.Context) (bool, error) { return d.pastSetUp(d.db.Read(ctx)) }

func (d *Directory) pastSetUp(db *gorm.DB) (bool, error) {
	if d.signIns.Load().pastSetUp() {
		return true, nil
	}
	known, err := d.readSignIns(db)
	return known.pastSetUp(), err
}

// requireApproval stands in every change that widens access, after its other checks.
func (d *Directory) requireApproval(tx accountTx, by Caller) error {
	if by.operator || d.approved {
		return nil
	}
	past, err := d.pastSetUp(tx.DB)
	if past {
		return ErrNeedsApproval
	}
	return err
}

// In returns the directory inside a transaction. No other changes an account or an agent until that ends.
func (d *Directory) In(tx *models.Tx) *Directory {
	tx.Lock(peopleLock)
	inside := *d
	inside.db = tx.View()
	return &inside
}

// Under returns the directory for carrying out a request that has been approved. Its events name the request.
func (d *Directory) Under(requestID string) *Directory {
	under := *d
	under.approved, under.audit = true, d.audit.Under(requestID)
	return &under
}

// WhoHaveSignedIn lists those who have ever signed in and still can, by address.
func (d *Directory) WhoHaveSignedIn(ctx context.Context) (people []*models.Person, err error) {
	db := d.db.Read(ctx)
	known, err := d.readSignIns(db)
	if err != nil {
		return nil, err
	}
	err = db.Where("disabled_at = 0").Order("email").Find(&people).Error
	return slices.DeleteFunc(people, func(p *models.Person) bool { return !known.people[p.Email] || !p.Joined() }), err
}

// PersonAt returns the account that has an address as its own, or nil.
func (d *Directory) PersonAt(ctx context.Context, email string) (*models.Person, error) {
	return personByEmail(d.db.Read(ctx), email)
}

// PersonMark changes whenever the person gains a way in, or is cut off.
func PersonMark(p *models.Person) string {
	return shortHash(canon.Digest("person mark", []any{p.ID, p.PasswordHash != "", p.Subject, p.DisabledAt, p.GrantsEndedAt}))
}

// AgentMark changes with the agent's key.
func AgentMark(a *models.Agent) string {
	return shortHash(canon.Digest("agent mark", []any{a.KeyHash, a.LastRevokedAt}))
}

// HandOver makes a secret that has been cleared already, unless its person or agent has changed since.
// by is whoever will see it, and is zero for a link that goes by mail.
func (d *Directory) HandOver(ctx context.Context, by Caller, h models.Handover) (secret string, err error) {
	changed := api.Problemf(api.ProblemInvalidRequest, "%s has changed since this was approved, so no %s is made.", h.Subject, h.Secret)
	err = d.change(ctx, func(tx accountTx) error {
		if h.Secret == models.SecretKey {
			agent, err := agentNamed(tx.DB, h.Subject)
			if err != nil {
				return err
			}
			if AgentMark(agent) != h.Mark {
				return changed
			}
			secret, err = d.rotate(tx, by, agent)
			return err
		}
		person, err := personByEmail(tx.DB, h.Subject)
		if err != nil {
			return err
		}
		if person == nil || PersonMark(person) != h.Mark {
			return changed
		}
		secret, err = d.invite(tx, by, person)
		return err
	})
	return secret, err
}

// UnconfirmedError refuses a link that one admin made and saw, with no one's approval, once set-up is over.
// That admin could otherwise use it, and be two people.
type UnconfirmedError struct {
	// Invitee and Admin are addresses.
	Invitee, Admin string
}

func (e *UnconfirmedError) Error() string { return e.Unwrap().Error() }

func (e *UnconfirmedError) Unwrap() error {
	return api.Problemf(api.ProblemForbidden, "One admin made this link alone, so a second person must confirm it before it works.")
}

func (d *Directory) requireConfirmed(db *gorm.DB, invitee *models.Person) error {
	if past, err := d.pastSetUp(db); !past {
		return err
	}
	made, err := d.audit.Latest(db, audit.PersonInvited, invitee.Email)
	if made == nil {
		return cmp.Or[error](err, errInvitationExpired)
	}
	address, wasSeen := strings.CutPrefix(made.Actor, "person:")
	if !wasSeen {
		return nil
	}
	if made.Details.Request == "" {
		return &UnconfirmedError{Invitee: invitee.Email, Admin: address}
	}
	// An admin who is put out must not come back in by a link that they kept.
	admin, err := personByEmail(db, address)
	if err == nil && !admin.Has(models.RoleAdmin) {
		return errInvitationExpired
	}
	return err
}

// OpenLink returns the person's link that has not been used and has not expired.
func (d *Directory) OpenLink(ctx context.Context, person *models.Person) (*models.Credential, error) {
	now, err := d.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	link, err := models.Find[models.Credential](d.db.Read(ctx).
		Where("person_id = ? AND kind = ? AND expires_at > ?", person.ID, models.CredentialInvitation, now))
	if link == nil && err == nil {
		err = api.Problemf(api.ProblemInvalidRequest, "The link of %s has expired or has been ended.", person.Email)
	}
	return link, err
}

// ConfirmLink lets the link work that a person already has.
func (d *Directory) ConfirmLink(ctx context.Context, by Caller, email string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := d.requireApproval(tx, by); err != nil {
			return err
		}
		return d.record(tx, audit.PersonInvited, by, person)
	})
}
