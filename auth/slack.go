package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
)

// Linking takes two codes. The account page gives the first, which is typed in Slack. Slack answers with the
// second, which is typed in the session that began. So no one code links anything, whoever is sent it or sees it.

const (
	// SlackCodeLifetime is how long each of the two codes lasts.
	SlackCodeLifetime = 10 * time.Minute
	// slackTicketLifetime is how long a confirmation may stay open.
	slackTicketLifetime = 30 * time.Minute
)

// SlackUser is an account in a Slack workspace.
type SlackUser struct {
	Workspace, ID string
	// Name is what they called themselves when they were linked. It proves nothing.
	Name string
}

func (u SlackUser) account() string { return u.Workspace + " " + u.ID }

func (u SlackUser) label() string { return models.Storable(u.account() + " " + u.Name) }

// hash is the primary key of the user's link, and so keeps them from having two.
func (u SlackUser) hash() string { return hashSecret("slack user " + u.account()) }

// SlackUserOf returns the account that a link names.
func SlackUserOf(link models.Credential) (user SlackUser) {
	var rest string
	user.Workspace, rest, _ = strings.Cut(link.Label, " ")
	user.ID, user.Name, _ = strings.Cut(rest, " ")
	return user
}

// SlackLink is how a person's own link stands.
type SlackLink struct {
	// Link is nil unless they have one.
	Link *models.Credential
	// Begun is true while their session has a code that has not expired, and Fresh if it is young enough to get one.
	Begun, Fresh bool
}

var slackCodes = []models.CredentialKind{models.CredentialSlackOffer, models.CredentialSlackAnswer}

// OwnSlackLink returns the caller's link.
func (d *Directory) OwnSlackLink(ctx context.Context, by Caller) (own SlackLink, err error) {
	if !by.signedIn() {
		return own, errNeedsSession
	}
	db := d.db.Read(ctx)
	now, err := d.db.Now(ctx)
	if err != nil {
		return own, err
	}
	code, codeErr := models.Find[models.Credential](
		db.Where("person_id = ? AND kind IN ? AND signed_in_at = ? AND expires_at > ?", by.Person.ID, slackCodes, by.SessionBegan, now))
	own.Begun, own.Fresh = code != nil, by.requireFresh(now) == nil
	own.Link, err = slackLinkOf(db, by.Person)
	return own, cmp.Or(err, codeErr)
}

func slackLinkOf(db *gorm.DB, person *models.Person) (*models.Credential, error) {
	return models.Find[models.Credential](db.Where("person_id = ? AND kind = ?", person.ID, models.CredentialSlack))
}

// BeginSlackLink returns the first code. Earlier ones stop working.
func (d *Directory) BeginSlackLink(ctx context.Context, by Caller) (code string, err error) {
	code = rand.Text()[:16]
	err = d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		if by.requireFresh(tx.now) != nil {
			return api.Problemf(api.ProblemInvalidRequest, "Linking Slack needs a sign-in within the last %.0f minutes. Sign in again first.", FreshSession.Minutes())
		}
		if link, err := slackLinkOf(tx.DB, person); link != nil || err != nil {
			return cmp.Or[error](err, api.Problemf(api.ProblemAlreadyExists, "You have linked a Slack account already. Unlink it first."))
		}
		if err := revoke(tx, person, slackCodes...); err != nil {
			return err
		}
		return keep(tx, code, models.Credential{Kind: models.CredentialSlackOffer, PersonID: person.ID, SignedInAt: by.SessionBegan}, SlackCodeLifetime)
	})
	return code, err
}

// take uses up a credential. It returns nil if there is none.
func take(tx accountTx, kind models.CredentialKind, secret string) (*models.Credential, error) {
	found, err := models.Find[models.Credential](valid(tx.DB, kind, secret, tx.now))
	if found == nil {
		return nil, err
	}
	return found, tx.Delete(found).Error
}

func typedCode(text string) string { return strings.ToUpper(strings.TrimSpace(text)) }

// AnswerSlackLink takes the first code from a Slack user. It returns the second, and whose account asked.
func (d *Directory) AnswerSlackLink(ctx context.Context, user SlackUser, code string) (answer string, person *models.Person, err error) {
	answer = rand.Text()[:8]
	err = d.change(ctx, func(tx accountTx) error {
		if err := requireUnlinked(tx, user); err != nil {
			return err
		}
		offer, err := take(tx, models.CredentialSlackOffer, typedCode(code))
		if offer == nil || err != nil {
			return cmp.Or[error](err, api.Problemf(api.ProblemLinkExpired, "That code is wrong, has expired or was already used. Get a new one under Account in Twokey."))
		}
		person = &models.Person{ID: offer.PersonID}
		if err := tx.Take(person).Error; err != nil {
			return err
		}
		offer.Kind, offer.Label = models.CredentialSlackAnswer, user.label()
		return keep(tx, person.ID+" "+answer, *offer, SlackCodeLifetime)
	})
	return answer, person, err
}

func requireUnlinked(tx accountTx, user SlackUser) error {
	if link, err := models.Find[models.Credential](tx.Where("hash = ?", user.hash())); link == nil {
		return err
	}
	return api.Problemf(api.ProblemAlreadyExists, "This Slack account is linked already. Its person must first unlink it, under Account in Twokey.")
}

// FinishSlackLink takes the second code, from the session that began.
func (d *Directory) FinishSlackLink(ctx context.Context, by Caller, answer string) error {
	return d.own(ctx, by, func(tx accountTx, person *models.Person) error {
		found, err := take(tx, models.CredentialSlackAnswer, person.ID+" "+typedCode(answer))
		if found == nil || err != nil || found.SignedInAt != by.SessionBegan {
			return cmp.Or[error](err, api.Problemf(api.ProblemInvalidRequest,
				"That is not the code that Slack answered with, or it has expired. It works only in the browser in which you began."))
		}
		user := SlackUserOf(*found)
		if err := cmp.Or(requireUnlinked(tx, user), requireOpenSession(tx, by)); err != nil {
			return err
		}
		link := models.Credential{Hash: user.hash(), Kind: models.CredentialSlack, Label: found.Label, PersonID: person.ID, CreatedAt: tx.now}
		if err := tx.Create(&link).Error; err != nil {
			return err
		}
		return d.recordSlack(tx, audit.SlackLinked, by, person, user)
	})
}

// UnlinkOwnSlack ends the caller's link. Their votes stand.
func (d *Directory) UnlinkOwnSlack(ctx context.Context, by Caller) error {
	return d.own(ctx, by, func(tx accountTx, person *models.Person) error { return d.unlinkSlack(tx, by, person) })
}

func (d *Directory) unlinkSlack(tx accountTx, by Caller, person *models.Person) error {
	link, err := slackLinkOf(tx.DB, person)
	if err != nil {
		return err
	}
	if err := revoke(tx, person, append(slackCodes, models.CredentialSlack, models.CredentialSlackTicket)...); err != nil || link == nil {
		return err
	}
	return d.recordSlack(tx, audit.SlackUnlinked, by, person, SlackUserOf(*link))
}

func (d *Directory) recordSlack(tx accountTx, event audit.Type, by Caller, person *models.Person, user SlackUser) error {
	return d.log(tx, audit.Entry{Type: event, Actor: by.Actor(), Details: audit.Details{Subject: person.Email, SlackWorkspace: user.Workspace, SlackUser: user.ID}})
}

// slackHolder is a person with their link.
type slackHolder struct {
	models.Person
	Account   string
	Suspended bool
}

func slackHolders(db *gorm.DB) *gorm.DB {
	return db.Table("credentials").Select("people.*, label AS account, suspended").Joins("JOIN people ON people.id = person_id").
		Where("kind = ? AND disabled_at = 0", models.CredentialSlack)
}

// SlackCaller returns the person to whom a Slack user is linked.
func (d *Directory) SlackCaller(ctx context.Context, user SlackUser) (Caller, error) {
	var found []slackHolder
	switch err := slackHolders(d.db.Read(ctx)).Where("hash = ?", user.hash()).Find(&found).Error; {
	case len(found) == 0:
		return Caller{}, cmp.Or[error](err, api.Problemf(api.ProblemUnauthenticated, "Your Slack account is not linked to Twokey. Sign in there, and link it under Account."))
	case found[0].Suspended:
		return Caller{}, errSuspended
	}
	return Caller{Person: &found[0].Person, Via: models.CredentialSlack}, nil
}

// PeopleInSlack returns everyone whose link to a workspace works, by their user id there.
func (d *Directory) PeopleInSlack(ctx context.Context, workspace string) (map[string]*models.Person, error) {
	var found []*slackHolder
	err := slackHolders(d.db.Read(ctx)).Where("NOT suspended").Find(&found).Error
	people := map[string]*models.Person{}
	for _, holder := range found {
		if user := SlackUserOf(models.Credential{Label: holder.Account}); user.Workspace == workspace {
			people[user.ID] = &holder.Person
		}
	}
	return people, err
}

// IssueSlackTicket returns a secret with which the person can confirm one thing, once.
func (d *Directory) IssueSlackTicket(ctx context.Context, person *models.Person, thing string) (ticket string, err error) {
	ticket = rand.Text()
	return ticket, d.change(ctx, func(tx accountTx) error {
		return keep(tx, ticketSecret(person, thing, ticket), models.Credential{Kind: models.CredentialSlackTicket, PersonID: person.ID}, slackTicketLifetime)
	})
}

// SpendSlackTicket fails unless the ticket was issued to this person for this thing, and is unused.
func (d *Directory) SpendSlackTicket(ctx context.Context, person *models.Person, thing, ticket string) error {
	return d.change(ctx, func(tx accountTx) error {
		return redeem(tx, models.CredentialSlackTicket, ticketSecret(person, thing, ticket),
			api.Problemf(api.ProblemLinkExpired, "This confirmation was already used, has expired or is not yours. The message shows how things stand."))
	})
}

func ticketSecret(person *models.Person, thing, ticket string) string {
	return person.ID + " " + hashSecret(thing) + " " + ticket
}
