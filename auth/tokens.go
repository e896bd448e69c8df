package auth

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// MaxLabelLength is the most characters in a token's label.
const MaxLabelLength = 80

// CreateToken returns a new personal API token for someone else. It has no label.
func (d *Directory) CreateToken(ctx context.Context, by Caller, email string) (token string, err error) {
	err = d.manage(ctx, by, email, func(tx accountTx, person *models.Person) error {
		if err := requireActive(person); err != nil {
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
	label = strings.TrimSpace(label)
	err = d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		if label == "" || utf8.RuneCountInString(label) > MaxLabelLength || strings.ContainsFunc(label, unreadable) {
			return api.Problemf(api.ProblemInvalidRequest, "A token needs a label of 1 to %d visible characters.", MaxLabelLength)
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
