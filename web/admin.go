package web

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// FormsPage is a page with forms, and how the last of them fared.
type FormsPage struct {
	Page
	SignIn  auth.Options
	Receipt Receipt
	// Fault says why a form was refused, and Typed is what was in it.
	Fault string
	Typed url.Values

	// These are set on the pages about people and agents.
	PastSetUp, MailsLinks bool
	Requests              []*models.Action
}

// Receipt confirms a change. Its secret is a key, token or link that is shown this once.
// Its warning is about something in the change that may be a mistake.
type Receipt struct{ Message, Secret, Warning string }

// AdminView is what the admin's pages are drawn from.
type AdminView struct {
	FormsPage
	Readiness health.Readiness
	People    []*models.Person
	Agents    []*models.Agent
	// Alerts is set only for the overview.
	Alerts []audit.Alert
}

// personAt returns the person who has an address, or nil.
func (v AdminView) personAt(email string) *models.Person {
	if i := slices.IndexFunc(v.People, func(p *models.Person) bool { return p.KnownAs(email) }); i >= 0 {
		return v.People[i]
	}
	return nil
}

// label adds the name of the person who has an address, if there is one.
func (v AdminView) label(email string) string {
	if person := v.personAt(email); person != nil && person.Email == email {
		return person.Label()
	}
	return email
}

func (p FormsPage) typed(field string) string { return models.Storable(p.Typed.Get(field)) }

// typedOr returns what a field holds: its stored value, unless a refused form had changed that from what its page showed.
// A stale form thus keeps its own changes, and sending it again undoes no one else's.
func (p FormsPage) typedOr(field, shownAs, stored string) string {
	shown := forms.StateOf(p.Typed)
	if !p.Typed.Has(field) || (shown != nil && shown[shownAs] == p.typed(field)) {
		return stored
	}
	return p.typed(field)
}

// access is typedOr for each of a person's roles and groups.
func (p FormsPage) access(person *models.Person) (roles []string, groups string) {
	if !p.Typed.Has("groups") {
		return person.RoleNames(), strings.Join(person.Groups, ", ")
	}
	shown := forms.StateOf(p.Typed)
	if shown == nil {
		return p.Typed["role"], p.typed("groups")
	}
	roles = merged(CommaList(shown["the roles"]), p.Typed["role"], person.RoleNames())
	return roles, strings.Join(merged(CommaList(shown["the groups"]), CommaList(p.typed("groups")), person.Groups), ", ")
}

// merged returns the stored names, with those added and removed that a form added to and removed from the ones shown.
func merged(shown, typed, stored []string) []string {
	names := slices.DeleteFunc(slices.Clone(stored), func(name string) bool { return slices.Contains(shown, name) && !slices.Contains(typed, name) })
	for _, name := range typed {
		if !slices.Contains(shown, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// CommaList returns the names between commas.
func CommaList(text string) (names []string) {
	for name := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(name) != "" {
			names = append(names, strings.Trim(name, " "))
		}
	}
	return names
}

// mapped names what the provider replaces at each sign-in, or is empty.
func (p FormsPage) mapped() string {
	var parts []string
	if p.SignIn.Provider.MapsRoles() {
		parts = append(parts, "roles")
	}
	if p.SignIn.Provider.MapsGroups() {
		parts = append(parts, "groups")
	}
	return strings.Join(parts, " and ")
}

var roleDuties = map[models.Role]string{
	models.RoleReviewer: "Approves and rejects actions",
	models.RoleAuditor:  "Reads every action and the audit log",
	models.RoleAdmin:    "Manages people, agents and pauses",
}

// PersonPath is the address of a person's page.
func PersonPath(person *models.Person) string { return "/admin/people/" + person.ID }

func personLook(person *models.Person) look {
	return map[string]look{
		"disabled":    {"Disabled", "–", "neutral"},
		"no role":     {"No role", "–", "neutral"},
		"invited":     {"Invited", "◔", "waiting"},
		"unconfirmed": {"Unconfirmed", "◔", "waiting"},
		"active":      {"Active", "✓", "good"},
	}[person.Status()]
}

func agentPath(agent *models.Agent) string {
	return address("/admin/agents/edit", nil, "agent", agent.Name)
}

func agentLook(agent *models.Agent, pauses []models.Pause) look {
	switch {
	case agent.RevokedAt != 0:
		return look{"Revoked", "–", "neutral"}
	case slices.ContainsFunc(pauses, func(p models.Pause) bool {
		return p.Scope == models.PauseEverything || (p.Scope == models.PauseAgent && p.Name == agent.Name)
	}):
		return look{"Paused", "■", "waiting"}
	}
	return look{"Active", "✓", "good"}
}

// pausedName names what is paused at the start of a sentence.
func pausedName(pause models.Pause) string {
	name := pause.Object()
	return strings.ToUpper(name[:1]) + name[1:]
}

func tokenName(token models.Credential) string {
	return cmp.Or(token.Label, "Made on the command line")
}

// PolicyView is one version of the policy, beside every publication.
type PolicyView struct {
	FormsPage
	// Publications has the one in force first. With none, Shown is nil.
	Publications []admin.Publication
	Shown        *admin.PolicyVersion
	// Gaps says which servers have a file that they did not publish.
	Gaps []fleet.Problem
}

func (v PolicyView) isLatest() bool {
	return len(v.Publications) > 0 && v.Publications[0].Version == v.Shown.Version
}

// forged reports whether the newest publication of the version shown has a wrong seal.
func (v PolicyView) forged() bool {
	i := slices.IndexFunc(v.Publications, func(p admin.Publication) bool { return p.Version == v.Shown.Version })
	return i < 0 || !v.Publications[i].Sealed
}

func (v PolicyView) heading() string {
	switch {
	case v.forged() || !v.Shown.Intact:
		return "A version that cannot be trusted"
	case v.isLatest():
		return "The policy in force"
	}
	return "An earlier version"
}

func (v PolicyView) lines() []string {
	return strings.Split(strings.TrimSuffix(policy.AsRead(v.Shown.Source), "\n"), "\n")
}

// channelKind leaves out the URLs, which may be secrets.
func channelKind(c health.ChannelReport) string {
	switch {
	case c.Email != nil:
		return "E-mail through " + c.Email.Host.String()
	case c.Slack != nil:
		return "Slack"
	case c.Webhook.Agent != "":
		return "Webhook of " + c.Webhook.Agent
	}
	return "Webhook"
}

func channelLook(c health.ChannelReport) look {
	switch {
	case c.Last == nil:
		return look{"Not used yet", "–", "neutral"}
	case c.Last.Fault != "":
		return look{"Failing", "✕", "bad"}
	}
	return look{"Working", "✓", "good"}
}

func deliveryLook(d models.Delivery) look {
	if d.State == models.DeliveryFailed {
		return look{"Failed", "✕", "bad"}
	}
	return look{"Retrying", "◔", "waiting"}
}

// AwaitsTest reports whether a test's result is still to come.
func AwaitsTest(report health.DeliveryReport) bool {
	return slices.ContainsFunc(report.Channels, func(c health.ChannelReport) bool {
		return c.Test != nil && c.Test.State == models.DeliveryQueued
	})
}
