package models

import (
	"slices"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
)

// Origin is whose an action or a run is. Several people can use one agent, each with their own
// access token, and none sees another's actions or shares their runs, repeat keys or files.
type Origin struct {
	Agent string
	// Identity is that of the token's person. It is empty for the agent itself.
	Identity string
}

// IdentityOf names a person at an issuer. It is a digest, so that it can outlast an erasure. The recipe is a stored format.
func IdentityOf(issuer, subject string) string {
	return canon.Digest("identity", []string{issuer, subject})
}

// String is the agent's name, followed by the identity if there is one. No agent's name has a space in it.
func (o Origin) String() string {
	if o.Identity == "" {
		return o.Agent
	}
	return o.Agent + " " + o.Identity
}

// Origin returns whose the action is.
func (a *Action) Origin() Origin { return Origin{a.Agent, a.Identity} }

// Origin returns whose the run is.
func (r *Run) Origin() Origin { return Origin{r.Agent, r.Identity} }

// AskerNames lists all that names the person who asked for the action. Person.Names is what to hold it against.
func (a *Action) AskerNames() []string {
	return append([]string{a.OnBehalfOf, a.Identity}, a.IdentityAliases...)
}

// Names lists all by which an action can name the person: their addresses, and their identity at a sign-in provider.
func (p *Person) Names() []string {
	if p.Subject == "" {
		return p.Addresses()
	}
	return append(p.Addresses(), IdentityOf(p.Issuer, p.Subject))
}

// AskedFor reports whether the action was submitted on the person's behalf.
func (p *Person) AskedFor(a *Action) bool {
	if a.Identity == "" {
		return slices.ContainsFunc(p.Addresses(), func(address string) bool { return dualcontrol.Mentions(a.OnBehalfOf, address) })
	}
	return slices.ContainsFunc(p.Names(), func(name string) bool { return slices.Contains(a.AskerNames(), name) })
}
