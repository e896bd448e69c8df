package auth

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/models"
)

// PersonState describes an account, for the forms that change it.
func PersonState(person *models.Person) forms.State {
	state := accessState(person)
	state["the account"] = person.Status()
	state["the sign-in provider"] = person.Issuer
	return state
}

func accessState(person *models.Person) forms.State {
	return forms.State{"the roles": strings.Join(person.RoleNames(), ", "), "the groups": strings.Join(person.Groups, ", ")}
}

// SetAccess replaces a person's roles and groups.
func (d *Directory) SetAccess(ctx context.Context, by Caller, email string, roles []models.Role, groups []string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := by.Shown.Require(accessState(person)); err != nil {
			return err
		}
		roles, groups, err := checkAccess(roles, groups)
		if err != nil || (slices.Equal(roles, person.Roles) && slices.Equal(groups, person.Groups)) {
			return err
		}
		if !slices.Contains(roles, models.RoleAdmin) {
			if err := d.requireAnotherAdmin(tx, by, person); err != nil {
				return err
			}
		}
		if hasOthers(roles, person.Roles) || hasOthers(groups, person.Groups) {
			if err := d.requireApproval(tx, by); err != nil {
				return err
			}
		}
		return d.saveAccess(tx, by.Actor(), person, roles, groups)
	})
}

// hasOthers reports whether a list has something that another lacks.
func hasOthers[T comparable](list, than []T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return !slices.Contains(than, item) })
}

func (d *Directory) saveAccess(tx accountTx, actor string, person *models.Person, roles []models.Role, groups []string) error {
	if hasOthers(person.Groups, groups) || slices.Contains(person.Roles, models.RoleReviewer) != slices.Contains(roles, models.RoleReviewer) {
		if err := endGrants(tx, person); err != nil {
			return err
		}
	}
	person.Roles, person.Groups = roles, groups
	if err := tx.Select("roles", "group_names").Updates(person).Error; err != nil {
		return err
	}
	return d.log(tx, audit.Entry{
		Type: audit.AccessChanged, Actor: actor, Details: audit.Details{Subject: person.Email, Roles: roles, Groups: groups},
	})
}

// endGrants voids the grants that the person has given so far. It is called when they get their
// standing back too, for any grant that was being given just as they lost it.
func endGrants(tx accountTx, person *models.Person) error {
	return tx.Model(person).Update("grants_ended_at", tx.now).Error
}

// endApprovals voids the person's grants, and their approvals of actions that have not started.
func endApprovals(tx accountTx, person *models.Person) error {
	return tx.Model(person).Updates(map[string]any{"grants_ended_at": tx.now, "votes_ended_at": tx.now}).Error
}

// cutOff ends all that the person holds, has granted or has approved, but for their password.
func (d *Directory) cutOff(tx accountTx, by Caller, person *models.Person) error {
	if err := d.removePasskeys(tx, by, person); err != nil {
		return err
	}
	if err := d.unlinkSlack(tx, by, person); err != nil {
		return err
	}
	if err := revoke(tx, person); err != nil {
		return err
	}
	return endApprovals(tx, person)
}

// Disable ends a person's sessions, tokens, passkeys, invitations, grants and open approvals.
// It only takes access away, so a page that is out of date does not hold it up.
func (d *Directory) Disable(ctx context.Context, by Caller, email string) (*models.Person, error) {
	var disabled *models.Person
	err := d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		disabled = person
		if person.DisabledAt != 0 {
			return nil
		}
		if err := d.requireAnotherAdmin(tx, by, person); err != nil {
			return err
		}
		if err := tx.Model(person).Update("disabled_at", tx.now).Error; err != nil {
			return err
		}
		if err := d.cutOff(tx, by, person); err != nil {
			return err
		}
		return d.record(tx, audit.PersonDisabled, by, person)
	})
	return disabled, err
}

// Enable lets a disabled person sign in again with the password that they had. What Disable ended stays ended.
func (d *Directory) Enable(ctx context.Context, by Caller, email string) (*models.Person, error) {
	var enabled *models.Person
	err := d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		enabled = person
		if err := by.Shown.Require(PersonState(person)); err != nil || person.DisabledAt == 0 {
			return err
		}
		if err := cmp.Or(requireSoleHolder(tx.DB, person, person.Addresses()...), d.requireApproval(tx, by)); err != nil {
			return err
		}
		if err := tx.Model(person).Update("disabled_at", 0).Error; err != nil {
			return err
		}
		if err := endApprovals(tx, person); err != nil {
			return err
		}
		if err := forgiveAll(tx.Tx, person); err != nil {
			return err
		}
		return d.record(tx, audit.PersonEnabled, by, person)
	})
	return enabled, err
}

// Reset clears a person's password, ends their sessions, tokens, passkeys, links, grants and open approvals, and returns the secret of a new invitation.
func (d *Directory) Reset(ctx context.Context, by Caller, email string) (invitation string, err error) {
	err = d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := d.reset(tx, by, person); err != nil {
			return err
		}
		invitation, err = d.invite(tx, by, person)
		return err
	})
	return invitation, err
}

// ResetWithoutLink is Reset that leaves the invitation to HandOver.
func (d *Directory) ResetWithoutLink(ctx context.Context, by Caller, email string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error { return d.reset(tx, by, person) })
}

func (d *Directory) reset(tx accountTx, by Caller, person *models.Person) error {
	if err := by.Shown.Require(PersonState(person)); err != nil {
		return err
	}
	if by.Person != nil && by.Person.ID == person.ID {
		return api.Problemf(api.ProblemInvalidRequest, "A reset would sign you out before you saw the link. Change your password under Account.")
	}
	if err := cmp.Or(d.requireAnotherAdmin(tx, by, person), d.requirePasswords(), requireActive(person), d.requireApproval(tx, by)); err != nil {
		return err
	}
	return d.clearPassword(tx, by, person)
}

func (d *Directory) clearPassword(tx accountTx, by Caller, person *models.Person) error {
	if err := tx.Model(person).Update("password_hash", "").Error; err != nil {
		return err
	}
	if err := d.cutOff(tx, by, person); err != nil {
		return err
	}
	return d.record(tx, audit.PersonReset, by, person)
}

// requireAnotherAdmin keeps admins from locking themselves out. One who has not signed in
// yet is no safeguard, since their link may lapse. The operator can always add another.
func (d *Directory) requireAnotherAdmin(tx accountTx, by Caller, leaving *models.Person) error {
	if by.operator || !leaving.Has(models.RoleAdmin) {
		return nil
	}
	var others []*models.Person
	if err := tx.Where("id <> ?", leaving.ID).Find(&others).Error; err != nil {
		return err
	}
	// A worker, which carries out requests, need not know how people sign in.
	canSignIn := func(other *models.Person) bool { return d.hasWayIn(other) || (d.approved && other.Joined()) }
	if slices.ContainsFunc(others, func(other *models.Person) bool { return other.Has(models.RoleAdmin) && canSignIn(other) }) {
		return nil
	}
	return api.Problemf(api.ProblemInvalidRequest, "%s is the last admin who can sign in. Make someone else an admin first.", leaving.Email)
}

// Unlink parts an account from its identity at the provider, and ends its sessions, tokens, passkeys, grants and open approvals.
// The next identity that signs in with one of its addresses joins it.
func (d *Directory) Unlink(ctx context.Context, by Caller, email string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := by.Shown.Require(PersonState(person)); err != nil {
			return err
		}
		if person.Subject == "" {
			return api.Problemf(api.ProblemInvalidRequest, "%s is not linked to a sign-in provider.", person.Email)
		}
		if err := cmp.Or(d.requireAnotherAdmin(tx, by, person), d.requireApproval(tx, by)); err != nil {
			return err
		}
		person.Issuer, person.Subject = "", ""
		if err := tx.Select("issuer", "subject").Updates(person).Error; err != nil {
			return err
		}
		if err := d.cutOff(tx, by, person); err != nil {
			return err
		}
		return d.record(tx, audit.PersonUnlinked, by, person)
	})
}

// personLinkedTo returns whoever is linked to an identity at a provider, or nil.
func personLinkedTo(db *gorm.DB, issuer, subject string) (*models.Person, error) {
	return models.Find[models.Person](db.Where("issuer = ? AND subject = ? AND subject <> ''", issuer, subject))
}

// peopleKnownAs returns those who have an address as their own or as an alias: the active ones first, and then its owner.
func peopleKnownAs(db *gorm.DB, email string) (people []*models.Person, err error) {
	err = db.Raw("SELECT * FROM people WHERE email = ? OR aliases <> '[]' ORDER BY disabled_at <> 0, email <> ?, id", email, email).Find(&people).Error
	return slices.DeleteFunc(people, func(p *models.Person) bool { return !p.KnownAs(email) }), err
}

// requireSoleHolder refuses an address that another active account has, since the two may be one human.
func requireSoleHolder(db *gorm.DB, person *models.Person, addresses ...string) error {
	for _, email := range addresses {
		holders, err := peopleKnownAs(db, email)
		if err != nil {
			return err
		}
		for _, other := range holders {
			if other.Email != person.Email && other.DisabledAt == 0 {
				return api.Problemf(api.ProblemAlreadyExists,
					"%s is an address of the account %s, and one person may have only one. An admin must disable the spare account.", email, other.Email)
			}
		}
	}
	return nil
}
