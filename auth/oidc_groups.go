package auth

import (
	"fmt"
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
		remedy = "Have the provider send only the groups that Twokey uses, or map app roles instead."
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
			"With a provider that has no groups, such as Google, unset TWOKEY_OIDC_ROLES and TWOKEY_OIDC_GROUPS."
	}
	alert := fmt.Sprintf("Single sign-on refused %s, and changed no one's access. %s %s The audit log has any further refusals.",
		e.who.email, cause, remedy)
	if err := e.audit.TellAdmins(e.tx.Tx, topic, alert); err != nil {
		return err
	}
	return api.Problemf(api.ProblemForbidden,
		"Twokey cannot tell which groups you are in, so it gives you no role and takes none away. %s The admins have been told. For an admin: %s",
		cause, remedy)
}
