// Package web is the console's pages: templ components and the types that they show.
package web

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"time"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/models"
)

// Page is what frames every signed-in page.
type Page struct {
	Person  *models.Person
	Counts  inbox.Counts
	URL     *url.URL
	BaseURL string
	Pauses  []models.Pause
	// NoWorker is true while no worker is running.
	NoWorker bool
	// NewPasskey is true if another session has lately added a passkey to the person's account.
	NewPasskey bool
	// ReaderZone is the zone of the person's account, or else of their browser, or else UTC.
	// Zone is the one that this page shows times in, which differs only where its address names another.
	ReaderZone, Zone *time.Location
	// Demo is nil except under --demo.
	Demo *Demo
}

// Demo is what the demo adds to every page.
type Demo struct {
	Accounts []DemoAccount
	// Curl is a command that submits a refund.
	Curl string
}

// DemoAccount is an account that the demo signs in with one click.
type DemoAccount struct{ Name, Email string }

// Credentials is the state of a form that asks for a password.
type Credentials struct {
	Email, Next, Error string
	// Again is true for someone whom a rule has sent to renew their sign-in.
	Again bool
	// NoAccounts is true until the first account has been created.
	NoAccounts bool
	// Passkeys is true if they work at Twokey's address.
	Passkeys bool
	// ReplacesPassword is true for an invited person who has one already, and KeepTokens is what they chose.
	ReplacesPassword, KeepTokens bool
}

func (c Credentials) title() string {
	if c.Again {
		return "Sign in again"
	}
	return "Sign in"
}

// at returns the address of a step of signing in, with what the person came for.
func (c Credentials) at(path string) string {
	query := url.Values{}
	if c.Again {
		query.Set("again", "1")
	}
	return address(path, query, "next", c.Next)
}

func (p Page) title(name string) string {
	if p.Counts.NeedsMe == 0 {
		return name + " · Twokey"
	}
	return fmt.Sprintf("(%d) %s · Twokey", p.Counts.NeedsMe, name)
}

// with returns this page's address with one parameter changed, or removed if the value is empty.
func (p Page) with(name, value string) string { return address(p.URL.Path, p.URL.Query(), name, value) }

func address(path string, query url.Values, name, value string) string {
	changed := url.Values{}
	maps.Copy(changed, query)
	changed.Set(name, value)
	maps.DeleteFunc(changed, func(_ string, values []string) bool { return len(values) == 0 || values[0] == "" })
	return (&url.URL{Path: path, RawQuery: changed.Encode()}).String()
}

func (p Page) curl() string {
	if p.Demo != nil {
		return p.Demo.Curl
	}
	return fmt.Sprintf(`curl %s/v1/actions -H "Authorization: Bearer $AGENT_KEY" \
  -d '{"tool": "refund_order", "arguments": {"order_id": "1042", "amount": 250}}'`, p.BaseURL)
}

type zoneKey struct{}

// zoneOf returns the zone of the page that is being rendered. A part that is rendered for many readers has UTC.
func zoneOf(ctx context.Context) *time.Location {
	zone, _ := ctx.Value(zoneKey{}).(*time.Location)
	return cmp.Or(zone, time.UTC)
}

// zoned returns the address of a report in the reader's zone.
func (p Page) zoned(path string) string { return address(path, nil, "tz", p.ReaderZone.String()) }

// browserZone returns the zone that the server takes to be the browser's, or "" if the account has its own.
func (p Page) browserZone() string {
	if p.Person.TimeZone != "" {
		return ""
	}
	return p.ReaderZone.String()
}
