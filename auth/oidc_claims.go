package auth

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/models"
)

// identity is what the provider says about someone who has signed in there.
type identity struct {
	issuer, subject string
	// email is empty unless the provider has verified it.
	email string
	// name is empty unless the provider gives one that can be shown.
	name string
	// values holds those of the groups claim. It is empty if overage says that there were too many to send.
	values  []string
	overage bool
	// signedInAt is when they last proved who they are, or zero if the provider does not say.
	signedInAt models.Instant
}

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

func (c claims) verifiedEmail() string {
	if !claim[bool](c, "email_verified") && claim[string](c, "email_verified") != "true" {
		return ""
	}
	text := claim[string](c, "email")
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

func (c claims) overage(name string) bool { return claim[claims](c, "_claim_names")[name] != nil }

func (p *Provider) lacksSomething(said claims) bool {
	name := p.config.GroupsClaim
	return said["email_verified"] == nil || said["email"] == nil ||
		((p.MapsRoles() || p.MapsGroups()) && said.values(name) == nil && !said.overage(name))
}

// identityOf reads the ID token, and UserInfo for what that leaves out.
func (p *Provider) identityOf(subject string, token, info claims) identity {
	name := p.config.GroupsClaim
	who := identity{issuer: p.config.Issuer, subject: subject, email: token.verifiedEmail(), overage: token.overage(name)}
	if token["email_verified"] == nil || token["email"] == nil {
		who.email = info.verifiedEmail()
	}
	who.name = cmp.Or(token.name(), info.name())
	if !who.overage {
		if who.values = token.values(name); who.values == nil {
			who.values = info.values(name)
		}
	}
	if seconds := claim[float64](token, "auth_time"); seconds > 0 {
		who.signedInAt = models.InstantOf(time.Unix(int64(seconds), 0))
	}
	return who
}

// Mapping lists, for each value of the groups claim, the roles or the groups that it gives.
type Mapping map[string][]string

// ParseRoleMapping reads entries such as twokey-admins=admin.
func ParseRoleMapping(entries []string) (Mapping, error) {
	return parseMapping(entries, "ROLE", func(name string) error {
		_, _, err := checkAccess([]models.Role{models.Role(name)}, nil)
		return err
	})
}

// ParseGroupMapping reads entries such as Finance Team=finance.
func ParseGroupMapping(entries []string) (Mapping, error) {
	return parseMapping(entries, "GROUP", checkGroup)
}

func parseMapping(entries []string, kind string, check func(name string) error) (Mapping, error) {
	mapping := Mapping{}
	for _, entry := range entries {
		i := strings.LastIndex(entry, "=")
		value, name := strings.TrimSpace(entry[:max(i, 0)]), strings.ToLower(strings.TrimSpace(entry[i+1:]))
		if value == "" {
			return nil, fmt.Errorf("%q must have the form VALUE=%s", entry, kind)
		}
		if err := check(name); err != nil {
			return nil, err
		}
		mapping[value] = append(mapping[value], name)
	}
	return mapping, nil
}

func mapped[Name ~string](mapping Mapping, values []string) (names []Name) {
	for _, value := range values {
		for _, name := range mapping[value] {
			names = append(names, Name(name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
