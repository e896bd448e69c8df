package requests

import (
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

const widensAccess = "No admin widens access alone."

// assess rehearses a change to one person or agent, and describes it.
func (w Work) assess(change Change, summary, consequence string, target calls.Target) (Assessment, error) {
	facts := calls.Facts{Summary: summary, Consequence: consequence, Targets: []calls.Target{target}}
	return Assessment{Facts: facts, Reason: widensAccess}, w.rehearse(change)
}

func targetOf(noun, name string, document map[string]any) calls.Target {
	return calls.Target{Name: noun, Key: models.RequestPrefix + noun + " " + name, Lock: true, Document: canon.Marshal(document)}
}

// assessPerson makes the account the target, as it is now. It leaves out what people set about themselves.
func (w Work) assessPerson(change Change, email, summary, consequence string) (Assessment, error) {
	person, err := w.Directory.PersonAt(w.Ctx, email)
	if err != nil {
		return Assessment{}, err
	}
	document, concerns := map[string]any{"email": email, "status": "no account"}, []string{email}
	if person != nil {
		concerns = person.Holders()
		document["status"], document["roles"], document["groups"] = person.Status(), person.Roles, person.Groups
		document["has_password"] = person.PasswordHash != ""
		if person.Subject != "" {
			document["provider"], document["identity"] = person.Issuer, person.Subject
		}
		if len(person.Aliases) > 0 {
			document["aliases"] = person.Aliases
		}
		if len(person.LinkSeenBy) > 0 {
			document["link_seen_by"] = person.LinkSeenBy
		}
		if person.GrantsEndedAt != 0 {
			document["access_last_changed"] = person.GrantsEndedAt.Time().Format(time.RFC3339Nano)
		}
	}
	assessment, err := w.assess(change, summary, consequence, targetOf("person", email, document))
	assessment.Concerns = concerns
	return assessment, err
}

// withLink says who will get the link. That is in the summary, so that a change to it voids an approval.
func (w Work) withLink(email, summary string) (_, consequence string, err error) {
	channel, err := w.mailChannel()
	if channel != "" {
		return summary + ", and mail them the link", "The link goes to " + email + ", and no admin sees it. Make sure that the address is theirs.", err
	}
	return summary + ", and show the link to " + w.By.Name(), "Mail is not set up, so the link will be shown to " + w.By.Name() + ". " +
		"Whoever holds it can take the account, so once it has been used, you will be asked to confirm that it reached its person.", err
}

func (w Work) linkFor(email string) (Effect, error) {
	person, err := w.Directory.PersonAt(w.Ctx, email)
	if err != nil {
		return Effect{}, err
	}
	return Effect{Handover: &models.Handover{Secret: models.SecretLink, Subject: person.Email, Mark: auth.PersonMark(person)}}, nil
}

func roleNames(roles []models.Role) []string { return (&models.Person{Roles: roles}).RoleNames() }

// accessText reads "the role admin and the groups a and b", or is empty.
func accessText(roles, groups []string) string {
	var parts []string
	for i, names := range [][]string{roles, groups} {
		noun := []string{"the role", "the group"}[i]
		if len(names) > 1 {
			noun += "s"
		}
		if len(names) > 0 {
			parts = append(parts, noun+" "+words.Join(names, "and"))
		}
	}
	return words.Join(parts, "and")
}

// Access is a person's roles and groups.
type Access struct {
	Email  string        `json:"email"`
	Roles  []models.Role `json:"roles"`
	Groups []string      `json:"groups"`
}

// NewAccess writes what an admin has typed as it will be stored. What is not valid stays as it is, for Apply to refuse.
func NewAccess(email string, roles []models.Role, groups []string) Access {
	person, err := auth.NewPerson{Email: email, Roles: roles, Groups: groups}.Check()
	if err != nil {
		return Access{Email: email, Roles: roles, Groups: groups}
	}
	return Access{Email: person.Email, Roles: person.Roles, Groups: person.Groups}
}

func (a Access) flags() string {
	flags := slices.Concat(
		lists.Map(a.Roles, func(role models.Role) string { return "--role " + string(role) }),
		lists.Map(a.Groups, func(group string) string { return "--group " + group }))
	return a.Email + " " + strings.Join(flags, " ")
}

// Invite creates an account.
type Invite struct {
	Access
	// WithoutLink is true where passwords are off.
	WithoutLink bool `json:"without_link,omitzero"`
}

// Kind is the Change's.
func (Invite) Kind() string { return "invite" }

// Command is the Change's.
func (c Invite) Command() string { return "twokey user add " + c.flags() }

// Assess is the Change's.
func (c Invite) Assess(w Work) (_ Assessment, err error) {
	who := c.Email + " with " + accessText(roleNames(c.Roles), c.Groups)
	summary, consequence := "Add "+who, "Whoever has that address at the sign-in provider gets the account."
	if !c.WithoutLink {
		if summary, consequence, err = w.withLink(c.Email, "Invite "+who); err != nil {
			return Assessment{}, err
		}
	}
	return w.assessPerson(c, c.Email, summary, consequence)
}

// Apply is the Change's.
func (c Invite) Apply(w Work) (Effect, error) {
	_, err := w.Directory.AddPerson(w.Ctx, w.By, auth.NewPerson{Email: c.Email, Roles: c.Roles, Groups: c.Groups, WithoutLink: true})
	if err != nil || c.WithoutLink {
		return Effect{}, err
	}
	return w.linkFor(c.Email)
}

// SetAccess replaces a person's roles and groups.
type SetAccess struct{ Access }

// Kind is the Change's.
func (SetAccess) Kind() string { return "set_access" }

// Command is the Change's.
func (c SetAccess) Command() string { return "twokey user change " + c.flags() }

// Assess is the Change's.
func (c SetAccess) Assess(w Work) (Assessment, error) {
	person, err := w.Directory.PersonAt(w.Ctx, c.Email)
	if person == nil {
		return Assessment{}, noSuchPerson(c.Email, err)
	}
	roles := roleNames(c.Roles)
	gained := accessText(without(roles, person.RoleNames()), without(c.Groups, person.Groups))
	if gained == "" {
		return Assessment{}, api.Problemf(api.ProblemInvalidRequest, "%s has those roles and groups already.", c.Email)
	}
	summary := "Give " + c.Email + " " + gained
	if lost := accessText(without(person.RoleNames(), roles), without(person.Groups, c.Groups)); lost != "" {
		summary += ", and take away " + lost
	}
	return w.assessPerson(c, c.Email, summary, "Approvals that they gave while they had that access before count again, which may let an action run.")
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func noSuchPerson(email string, err error) error {
	if err != nil {
		return err
	}
	return api.Problemf(api.ProblemNotFound, "No one has the address %q.", email)
}

// Apply is the Change's.
func (c SetAccess) Apply(w Work) (Effect, error) {
	return w.changePerson(c.Email, w.Directory.SetAccess(w.Ctx, w.By, c.Email, c.Roles, c.Groups))
}

// changePerson follows a change that has returned err. It has the person's votes counted again.
func (w Work) changePerson(email string, err error) (Effect, error) {
	if err != nil {
		return Effect{}, err
	}
	return Effect{}, admin.RecountIn(w.Tx, email)
}

// Person names the account that a change is about.
type Person struct {
	Email string `json:"email"`
}

// Enable lets a disabled person sign in again.
type Enable Person

// Kind is the Change's.
func (Enable) Kind() string { return "enable" }

// Command is the Change's.
func (c Enable) Command() string { return "twokey user enable " + c.Email }

// Assess is the Change's.
func (c Enable) Assess(w Work) (Assessment, error) {
	if person, err := w.Directory.PersonAt(w.Ctx, c.Email); person == nil {
		return Assessment{}, noSuchPerson(c.Email, err)
	} else if person.DisabledAt == 0 {
		return Assessment{}, api.Problemf(api.ProblemInvalidRequest, "%s has been enabled already.", c.Email)
	}
	return w.assessPerson(c, c.Email, "Enable "+c.Email, "They can sign in again, with the roles and groups that they had.")
}

// Apply is the Change's.
func (c Enable) Apply(w Work) (Effect, error) {
	_, err := w.Directory.Enable(w.Ctx, w.By, c.Email)
	return w.changePerson(c.Email, err)
}

// Reset clears a person's password, and leads to a new link.
type Reset Person

// Kind is the Change's.
func (Reset) Kind() string { return "reset" }

// Command is the Change's.
func (c Reset) Command() string { return "twokey user reset " + c.Email }

// Assess is the Change's.
func (c Reset) Assess(w Work) (Assessment, error) {
	summary, consequence, err := w.withLink(c.Email, "Reset the account of "+c.Email)
	if err != nil {
		return Assessment{}, err
	}
	return w.assessPerson(c, c.Email, summary, "Their password, sessions, tokens, passkeys, grants and open approvals end. "+consequence)
}

// Apply is the Change's.
func (c Reset) Apply(w Work) (Effect, error) {
	if _, err := w.changePerson(c.Email, w.Directory.ResetWithoutLink(w.Ctx, w.By, c.Email)); err != nil {
		return Effect{}, err
	}
	return w.linkFor(c.Email)
}

// Unlink parts an account from its identity at the sign-in provider.
type Unlink Person

// Kind is the Change's.
func (Unlink) Kind() string { return "unlink" }

// Command is the Change's.
func (c Unlink) Command() string { return "twokey user unlink " + c.Email }

// Assess is the Change's.
func (c Unlink) Assess(w Work) (Assessment, error) {
	return w.assessPerson(c, c.Email, "Unlink "+c.Email+" from the sign-in provider",
		"The next identity at the provider that has their address takes over the account.")
}

// Apply is the Change's.
func (c Unlink) Apply(w Work) (Effect, error) {
	return w.changePerson(c.Email, w.Directory.Unlink(w.Ctx, w.By, c.Email))
}

// RemovePasskey removes one of a person's passkeys.
type RemovePasskey struct {
	Email     string `json:"email"`
	PasskeyID string `json:"passkey_id"`
}

// Kind is the Change's.
func (RemovePasskey) Kind() string { return "remove_passkey" }

// Command is the Change's. A reset removes them all.
func (c RemovePasskey) Command() string { return Reset{Email: c.Email}.Command() }

// Assess is the Change's.
func (c RemovePasskey) Assess(w Work) (Assessment, error) {
	person, err := w.Directory.PersonAt(w.Ctx, c.Email)
	if person == nil {
		return Assessment{}, noSuchPerson(c.Email, err)
	}
	passkeys, err := w.Directory.Passkeys(w.Ctx, w.By, person)
	if err != nil {
		return Assessment{}, err
	}
	var fingerprint string // If it is gone, the rehearsal says so.
	if i := slices.IndexFunc(passkeys, func(p models.Passkey) bool { return p.ID == c.PasskeyID }); i >= 0 {
		fingerprint = passkeys[i].Key().Fingerprint()
	}
	return w.assessPerson(c, c.Email, "Remove the passkey "+fingerprint+" of "+c.Email,
		"The sessions that it began end, and approvals that it signed stop counting.")
}

// Apply is the Change's.
func (c RemovePasskey) Apply(w Work) (Effect, error) {
	return w.changePerson(c.Email, w.Directory.RemovePasskey(w.Ctx, w.By, c.Email, c.PasskeyID))
}

// ConfirmAccount has someone else vouch that a link, which an admin saw, reached its person. No admin asks for it: Twokey does.
type ConfirmAccount Person

// Kind is the Change's.
func (ConfirmAccount) Kind() string { return "confirm_account" }

// Command is the Change's.
func (c ConfirmAccount) Command() string { return "twokey user confirm " + c.Email }

// Assess is the Change's.
func (c ConfirmAccount) Assess(w Work) (Assessment, error) {
	person, err := w.Directory.RequireUnconfirmed(w.Ctx, c.Email)
	if err != nil {
		return Assessment{}, err
	}
	admin := person.LinkSeenBy[0]
	assessment, err := w.assessPerson(c, c.Email, "Confirm that "+c.Email+" chose their own password",
		"Ask them yourself. If they did not, reject this, which clears the password and voids what the account has approved. Once you approve, they and "+admin+" count as two people.")
	assessment.Reason = "Their link was shown to " + admin + ", who could have used it."
	return assessment, err
}

// Apply is the Change's.
func (c ConfirmAccount) Apply(w Work) (Effect, error) {
	_, err := w.Directory.Confirm(w.Ctx, w.By, c.Email)
	return w.changePerson(c.Email, err)
}

// afterRejection takes an account out of the hands of whoever used its link, if that was not confirmed. No other rejection has an effect.
func (w Work) afterRejection(a *models.Action) error {
	var c ConfirmAccount
	if a.Tool == models.RequestPrefix+c.Kind() && json.Unmarshal(a.Arguments, &c) == nil {
		if _, err := w.changePerson(c.Email, w.Directory.Under(a.ID).Disown(w.Ctx, c.Email, a.ParkedAt)); err != nil {
			return err
		}
	}
	return w.actions.Close(a.ID)
}
