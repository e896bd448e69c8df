package auth

import (
	"context"
	"strings"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/audit"
	"github.com/twokey/twokey/models"
)

// MaxLabelLength is the most characters in a token's label.
const MaxLabelLength = 80

// CreateToken returns a new personal API token for someone else. It has no label.
func (d *Directory) CreateToken(ctx context.Context, by Caller, email string) (token string, err error) {
	err = d.manage(ctx, by, email, func(tx *models.Tx, person *models.Person) error {
		if err := requireActive(person); err != nil {
			return err
		}
		if token, err = issue(tx, models.CredentialToken, person.ID, 0); err != nil {
			return err
		}
		return d.record(tx, audit.TokenCreated, by, person)
	})
	return token, err
}

// CreateOwnToken returns a new personal API token for the caller.
func (d *Directory) CreateOwnToken(ctx context.Context, by Caller, label string) (token string, err error) {
	label = strings.TrimSpace(label)
	err = d.own(ctx, by, func(tx *models.Tx, person *models.Person) error {
		if label == "" || utf8.RuneCountInString(label) > MaxLabelLength || strings.ContainsFunc(label, unreadable) {
			return api.Problemf(api.ProblemInvalidRequest, "A token needs a label of 1 to %d visible characters.", MaxLabelLength)
		}
		if token, err = issue(tx, models.CredentialToken, person.ID, 0); err != nil {
			return err
		}
		if err := tokensOf(tx.DB, person).Where("hash = ?", hashSecret(token)).Update("label", label).Error; err != nil {
			return err
		}
		return d.recordToken(tx, audit.TokenCreated, by, label)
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
	return d.own(ctx, by, func(tx *models.Tx, person *models.Person) error {
		token, err := models.Find[models.Credential](tokensOf(tx.DB, person).Where("hash = ?", models.Storable(hash)))
		if err != nil {
			return err
		}
		if token == nil {
			return api.Problemf(api.ProblemNotFound, "You have no such token. It may have been revoked already.")
		}
		if err := tx.Delete(token).Error; err != nil {
			return err
		}
		return d.recordToken(tx, audit.TokenRevoked, by, token.Label)
	})
}

func tokensOf(db *gorm.DB, person *models.Person) *gorm.DB {
	return db.Model(&models.Credential{}).Where("person_id = ? AND kind = ?", person.ID, models.CredentialToken)
}

func (d *Directory) recordToken(tx *models.Tx, event audit.Type, by Caller, label string) error {
	return d.audit.Append(tx, audit.Entry{
		Type: event, Actor: by.Actor(), Details: audit.Details{Subject: by.Person.Email}, Payload: &audit.Payload{Text: label},
	})
}
