package auth

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// This file knows what each provider calls things, for single sign-on and for access tokens alike.

// claims has the standard library's raw type, since go-oidc decodes it.
type claims map[string]json.RawMessage

// claim returns the zero value for one that is absent or of another type.
// A name that is not there as it stands is read as a path, such as realm_access.roles.
func claim[T any](c claims, name string) (value T) {
	if outer, inner, nested := strings.Cut(name, "."); nested && c[name] == nil {
		return claim[T](claim[claims](c, outer), inner)
	}
	var decoded T
	if json.Unmarshal(c[name], &decoded) != nil {
		return value
	}
	return decoded
}

// EmailClaim is the usual name of a person's address. It counts only if the provider says that it is verified.
const EmailClaim = "email"

// verification names the claim that says whether the address is verified. Entra sends no email_verified, and lets
// an account's address be anyone's. Its optional xms_edov says that the owner of the address's domain vouches for it.
func (c claims) verification() string {
	if c["email_verified"] == nil {
		return "xms_edov"
	}
	return "email_verified"
}

// settlesEmail reports whether there is an address, and a word on whether it is verified.
func (c claims) settlesEmail() bool { return c[EmailClaim] != nil && c[c.verification()] != nil }

func (c claims) verifiedEmail() string {
	if !c.isTrue(c.verification()) {
		return ""
	}
	return plainAddress(claim[string](c, EmailClaim))
}

// isTrue allows for providers that send a boolean as text.
func (c claims) isTrue(name string) bool {
	text := claim[string](c, name)
	return claim[bool](c, name) || text == "true" || text == "1"
}

// fromEntra only chooses the advice in a refusal.
func (c claims) fromEntra() bool { return c["tid"] != nil }

// plainAddress returns an address as it is stored, or "" for any other text.
func plainAddress(text string) string {
	// Lowering turns a few other letters into ASCII, such as the kelvin sign, which would make it someone else's address.
	if email, err := checkEmail(text); err == nil && len(email) == len(text) {
		return email
	}
	return ""
}

func (c claims) name() string {
	parts := claim[string](c, "given_name") + " " + claim[string](c, "family_name")
	return cmp.Or(providersName(claim[string](c, "name")), providersName(parts))
}

func (c claims) values(name string) []string {
	if only := claim[string](c, name); only != "" {
		return []string{only}
	}
	return claim[[]string](c, name)
}

// groupsState is what became of the groups claim.
type groupsState int

const (
	// groupsAbsent is no claim at all, which is also how many providers say that someone is in no group.
	groupsAbsent groupsState = iota
	groupsListed
	groupsOverflowed
	groupsUnreadable
)

// groups returns the values of a groups claim, which has some only if its state is groupsListed.
func (c claims) groups(name string) ([]string, groupsState) {
	values, present := c.values(name), claim[*json.RawMessage](c, name) != nil
	switch {
	case claim[claims](c, "_claim_names")[name] != nil, !present && name == "groups" && c.isTrue("hasgroups"):
		return nil, groupsOverflowed
	case !present:
		return nil, groupsAbsent
	case values == nil && claim[*string](c, name) == nil:
		return nil, groupsUnreadable
	}
	return values, groupsListed
}

// addresses returns those in every claim by which some provider names a person, verified or not.
func (c claims) addresses(personClaim string) (found []string) {
	for _, name := range []string{personClaim, EmailClaim, "emails", "preferred_username", "upn", "unique_name", "username", "sub"} {
		for _, value := range c.values(name) {
			if address, err := checkEmail(value); err == nil {
				found = append(found, address)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// client is in client_id by RFC 9068, in azp for Auth0, Entra and Keycloak, in cid for Okta, and in appid for Entra's older tokens.
func (c claims) client() string {
	return cmp.Or(claim[string](c, "client_id"), claim[string](c, "azp"), claim[string](c, "cid"), claim[string](c, "appid"))
}
