package app

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

func TestBadSignInSettingsNameTheirCause(t *testing.T) {
	t.Parallel()
	const issuer = "https://id.example" // Nothing connects to it.
	for cause, settings := range map[string]SignInSettings{
		"or no one could sign in":         {Passwords: "off"},
		"must be on or off":               {Passwords: "never"},
		"TWOKEY_SESSION_IDLE must":        {SessionIdle: "30"},
		"TWOKEY_SESSION_LIFETIME must":    {SessionLifetime: "5s"},
		"need TWOKEY_OIDC_ISSUER":         {ClientID: "twokey"},
		"needs TWOKEY_OIDC_CLIENT_ID":     {Issuer: issuer},
		"only on loopback":                {Issuer: "http://id.example", ClientID: "twokey"},
		"without /.well-known":            {Issuer: issuer + "/.well-known/openid-configuration", ClientID: "twokey"},
		`"boss" is not a role`:            {Issuer: issuer, ClientID: "twokey", Roles: "Staff=reviewer, Heads=boss"},
		"the form VALUE=ROLE":             {Issuer: issuer, ClientID: "twokey", Roles: "admin"},
		`"the team" is not a valid group`: {Issuer: issuer, ClientID: "twokey", Groups: "Team=the team"},
	} {
		_, err := settings.options()
		testenv.Contains(t, fmt.Sprint(err), cause)
	}
}
