package app

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
)

func TestMCPOAuthSettingsAreReadOrRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	const base, id = "https://twokey.example", "https://id.example/"
	off, err := MCPOAuthSettings{PersonClaim: auth.EmailClaim}.issuer(base)
	testenv.Must(t, err)
	testenv.True(t, off == nil)

	on, err := MCPOAuthSettings{Issuer: id, Clients: "App = Bot,\r\nhttps://app.example/c?v=1=bot, ", Scopes: "a, b"}.issuer(base)
	testenv.Must(t, err)
	testenv.Equal(t, on.TokenIssuerConfig, auth.TokenIssuerConfig{
		Issuer: id, Audience: base + "/mcp", Scopes: []string{"a", "b"}, PersonClaim: "email",
		Clients: map[string]string{"App": "Bot", "https://app.example/c?v=1": "bot"},
	})

	for cause, settings := range map[string]MCPOAuthSettings{
		"need TWOKEY_MCP_ISSUER":   {Clients: "a=b"},
		"https URL":                {Issuer: "http://id.example", Clients: "a=b"},
		"needs TWOKEY_MCP_CLIENTS": {Issuer: id},
		"the form CLIENT=AGENT":    {Issuer: id, Clients: "a"},
		"not a valid agent name":   {Issuer: id, Clients: "a=b c"},
		"both b and c":             {Issuer: id, Clients: "a=b,a=c"},
	} {
		_, err := settings.issuer(base)
		testenv.Contains(t, fmt.Sprint(err), cause)
	}
}
