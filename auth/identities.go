package auth

import (
	"context"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// Unlink parts an account from its identity at the provider, and ends its sessions, tokens and grants.
// The next identity that signs in with one of its addresses joins it.
func (d *Directory) Unlink(ctx context.Context, by Caller, email string) error {
	return d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := by.Shown.Require(PersonState(person)); err != nil {
			return err
		}
		if person.Subject == "" {
			return api.Problemf(api.ProblemInvalidRequest, "%s is not linked to a sign-in provider.", person.Email)
		}
		if err := d.requireAnotherAdmin(tx, by, person); err != nil {
			return err
		}
		person.Issuer, person.Subject = "", ""
		if err := tx.Select("issuer", "subject").Updates(person).Error; err != nil {
			return err
		}
		if err := cutOff(tx, person); err != nil {
			return err
		}
		return d.record(tx, audit.PersonUnlinked, by, person)
	})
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
