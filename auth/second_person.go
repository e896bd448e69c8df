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
func (d *Directory) PastSetUp(ctx context.Context) (bool, error) {
	return d.PastSetUpIn(d.db.Read(ctx))
}

// PastSetUpIn is PastSetUp inside a transaction.
func (d *Directory) PastSetUpIn(db *gorm.DB) (bool, error) {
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
	past, err := d.PastSetUpIn(tx.DB)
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

// CanHandOver reports whether the person or agent that a secret was cleared for is still as it was then.
func (d *Directory) CanHandOver(ctx context.Context, h models.Handover) (bool, error) {
	person, agent, err := subjectOf(d.db.Read(ctx), h)
	return person != nil || agent != nil, err
}

// subjectOf returns the person or the agent that a secret was cleared for, or neither if it has changed since.
func subjectOf(db *gorm.DB, h models.Handover) (*models.Person, *models.Agent, error) {
	if h.Secret == models.SecretKey {
		agent, err := agentNamed(db, h.Subject)
		if err != nil || AgentMark(agent) != h.Mark {
			return nil, nil, err
		}
		return nil, agent, nil
	}
	person, err := personByEmail(db, h.Subject)
	if person == nil || PersonMark(person) != h.Mark {
		return nil, nil, err
	}
	return person, nil, nil
}

// HandOver makes a secret that has been cleared already, unless its person or agent has changed since.
// by is whoever will see it, and is zero for a link that goes by mail.
func (d *Directory) HandOver(ctx context.Context, by Caller, h models.Handover) (secret string, err error) {
	err = d.change(ctx, func(tx accountTx) error {
		person, agent, err := subjectOf(tx.DB, h)
		switch {
		case agent != nil:
			secret, err = d.rotate(tx, by, agent)
		case person != nil:
			secret, err = d.invite(tx, by, person)
		case err == nil:
			err = api.Problemf(api.ProblemInvalidRequest, "%s has changed since this was approved, so no %s is made.", h.Subject, h.Secret)
		}
		return err
	})
	return secret, err
}

// An admin who sees a link can use it. So the account that it opens counts as the same person as that admin,
// until someone else confirms that it is not. The link that ends set-up is the exception, since there is no one else yet.

// whoSawLink returns the addresses of whoever may have seen a person's open link, which is no one if it was mailed or the operator's.
func (d *Directory) whoSawLink(db *gorm.DB, invitee *models.Person) ([]string, error) {
	if past, err := d.PastSetUpIn(db); !past {
		return nil, err
	}
	made, err := d.audit.Latest(db, audit.PersonInvited, invitee.Email)
	if made == nil {
		return nil, cmp.Or[error](err, errInvitationExpired)
	}
	address, wasSeen := strings.CutPrefix(made.Actor, "person:")
	if !wasSeen {
		return nil, nil
	}
	// An admin who is put out must not come back in by a link that they kept.
	admin, err := personByEmail(db, address)
	if err != nil || !admin.Has(models.RoleAdmin) {
		return nil, cmp.Or[error](err, errInvitationExpired)
	}
	seenBy := admin.Holders()
	return append(seenBy, slices.DeleteFunc(made.Details.LinkSeenBy, func(email string) bool { return slices.Contains(seenBy, email) })...), nil
}

func setLinkSeenBy(tx accountTx, person *models.Person, addresses []string) error {
	person.LinkSeenBy = addresses
	return tx.Select("link_seen_by").Updates(person).Error
}

// RequireUnconfirmed returns the person if their account waits to be confirmed.
func (d *Directory) RequireUnconfirmed(ctx context.Context, email string) (*models.Person, error) {
	return unconfirmedAt(d.db.Read(ctx), email)
}

func unconfirmedAt(db *gorm.DB, email string) (*models.Person, error) {
	person, err := personByEmail(db, email)
	switch {
	case err != nil:
		return nil, err
	case person == nil:
		return nil, api.Problemf(api.ProblemNotFound, "No one has the address %q.", email)
	case !person.Unconfirmed():
		return nil, api.Problemf(api.ProblemInvalidRequest, "There is nothing to confirm: the status of %s is %q.", person.Email, person.Status())
	}
	return person, nil
}

// Confirm notes that a link reached its person, who from then on counts apart from the admin who saw it.
func (d *Directory) Confirm(ctx context.Context, by Caller, email string) (confirmed *models.Person, err error) {
	if !by.operator && !d.approved {
		return nil, ErrNeedsApproval
	}
	err = d.change(ctx, func(tx accountTx) (err error) {
		if confirmed, err = unconfirmedAt(tx.DB, email); err != nil {
			return err
		}
		if err := setLinkSeenBy(tx, confirmed, nil); err != nil {
			return err
		}
		return d.record(tx, audit.PersonConfirmed, by, confirmed)
	})
	return confirmed, err
}

// Disown undoes the use of a link that someone would not confirm, unless the account has changed hands since they were asked.
// The account is left with no password, as it was before.
func (d *Directory) Disown(ctx context.Context, email string, askedAt models.Instant) error {
	return d.change(ctx, func(tx accountTx) error {
		person, err := personByEmail(tx.DB, email)
		if person == nil || !person.Unconfirmed() || person.VotesEndedAt > askedAt {
			return err
		}
		return d.clearPassword(tx, Caller{}, person)
	})
}
