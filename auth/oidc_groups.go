package auth

import (
	"fmt"
	"maps"
	"slices"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// Many providers leave the groups claim out for someone who is in no group. A provider that is not set up
// to send the claim looks just the same. So its absence counts as "no groups" only once it has come for someone.

// groupsMark names the settings that decide whether the claim comes. After a change to one, it must come anew.
func (p *Provider) groupsMark() string {
	c := p.config
	return canon.Digest("groups claim", append([]string{c.Issuer, c.ClientID, c.GroupsClaim}, slices.Sorted(slices.Values(c.Scopes))...))
}

func (e *ssoEntry) noteGroupsSent() error {
	if e.who.groups != groupsListed {
		return nil
	}
	mark := models.Credential{Hash: e.options.Provider.groupsMark(), Kind: models.CredentialGroupsSent, CreatedAt: e.tx.now}
	return e.tx.Clauses(clause.OnConflict{DoNothing: true}).Create(&mark).Error
}

// requireGroups refuses the sign-in, and tells the admins, if access is mapped and the person's groups are not known.
func (e *ssoEntry) requireGroups() error {
	provider := e.options.Provider
	if !provider.mapsAccess() {
		return nil
	}
	var topic, cause, remedy string
	switch name := provider.config.GroupsClaim; e.who.groups {
	case groupsListed:
		return nil
	case groupsOverflowed:
		topic, cause = "groups_overflowed", "The account is in more groups than the provider will list."
		remedy = "Have the provider send only the groups that Twokey uses, or map app roles with TWOKEY_OIDC_GROUPS_CLAIM=roles."
	case groupsUnreadable:
		topic, cause = "groups_unreadable", fmt.Sprintf("The provider's %q claim is neither text nor a list of texts.", name)
		remedy = "Set TWOKEY_OIDC_GROUPS_CLAIM to a claim that lists names."
	case groupsAbsent:
		sent, err := models.Find[models.Credential](e.tx.Where("hash = ?", provider.groupsMark()))
		if sent != nil || err != nil {
			return err
		}
		topic, cause = "groups_never_sent", fmt.Sprintf("The provider has never sent the %q claim for anyone under these settings.", name)
		remedy = "Have the provider send it, and check TWOKEY_OIDC_GROUPS_CLAIM and TWOKEY_OIDC_SCOPES. " +
			"With a provider that has no groups, such as Google, unset TWOKEY_OIDC_ROLES and TWOKEY_OIDC_GROUPS, " +
			"or map addresses with TWOKEY_OIDC_GROUPS_CLAIM=email."
	}
	return e.refuse(topic, "Twokey cannot tell which groups you are in", cause, remedy)
}

// keepLastAdmin refuses a sign-in that would leave no admin through a slip in the settings: they map the admin
// role to nothing, or list addresses and leave this one out. An admin who has left a mapped group still loses the role.
func (e *ssoEntry) keepLastAdmin() error {
	provider := e.options.Provider
	if roles, _ := e.accessOf(e.person); slices.Contains(roles, models.RoleAdmin) {
		return nil
	}
	anyones := mapped[models.Role](provider.config.Roles, slices.Collect(maps.Keys(provider.config.Roles)))
	if slices.Contains(anyones, models.RoleAdmin) && !provider.mapsAddresses() {
		return nil
	}
	if err := e.requireAnotherAdmin(e.tx, Caller{}, e.person); api.ProblemCodeOf(err) == "" {
		return err
	}
	value := "VALUE"
	if provider.mapsAddresses() {
		value = e.who.email
	}
	return e.refuse("last_admin_unmapped", "Twokey would be left with no admin",
		"TWOKEY_OIDC_ROLES does not give the admin role to the last admin who can sign in.",
		"Add "+value+"=admin to TWOKEY_OIDC_ROLES, or unset it to keep roles in Twokey.")
}

// refuse turns a sign-in away for a fault that an admin must mend, and tells the admins.
func (e *ssoEntry) refuse(topic, trouble, cause, remedy string) error {
	alert := fmt.Sprintf("Single sign-on refused %s, and changed no one's access. %s %s The audit log has any further refusals.",
		e.who.email, cause, remedy)
	if err := e.audit.TellAdmins(e.tx.Tx, topic, alert); err != nil {
		return err
	}
	return api.Problemf(api.ProblemForbidden,
		"%s, so it gives you no role and takes none away. %s The admins have been told. For an admin: %s", trouble, cause, remedy)
}
