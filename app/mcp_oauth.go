package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/models"
)

// MCPOAuthSettings says whose access tokens /mcp takes. Left empty, it takes only keys.
type MCPOAuthSettings struct {
	Issuer, Clients, Audience, Scopes, PersonClaim string
}

func (s *MCPOAuthSettings) flags() []cli.Flag {
	text := textFlags("OAuth for MCP")
	return []cli.Flag{
		text("mcp-issuer", "", "the `URL` of the issuer whose access tokens /mcp takes (default: it takes only keys)", &s.Issuer),
		text("mcp-clients", "", "`CLIENT=AGENT` pairs, separated by commas", &s.Clients),
		text("mcp-audience", "", "the `audience` that a token must have (default: the base URL and /mcp)", &s.Audience),
		text("mcp-scopes", "", "the `scopes` that clients are told to ask for", &s.Scopes),
		text("mcp-person-claim", auth.EmailClaim, "the `claim` that holds a person's address", &s.PersonClaim),
	}
}

// issuer returns nil if none is set.
func (s MCPOAuthSettings) issuer(baseURL string) (*auth.TokenIssuer, error) {
	switch {
	case s.Issuer+s.Clients+s.Audience+s.Scopes == "":
		return nil, nil
	case s.Issuer == "":
		return nil, errors.New("TWOKEY_MCP_CLIENTS, TWOKEY_MCP_AUDIENCE and TWOKEY_MCP_SCOPES need TWOKEY_MCP_ISSUER too")
	case !safeIssuer(s.Issuer):
		return nil, errors.New("TWOKEY_MCP_ISSUER " + issuerRule)
	}
	clients, err := auth.ParseClientMapping(pairsIn(s.Clients))
	if err != nil {
		return nil, fmt.Errorf("TWOKEY_MCP_CLIENTS: %w", err)
	}
	if len(clients) == 0 {
		return nil, errors.New("TWOKEY_MCP_ISSUER needs TWOKEY_MCP_CLIENTS too, such as desktop-app=support-bot")
	}
	return auth.NewTokenIssuer(auth.TokenIssuerConfig{
		Issuer: s.Issuer, Audience: cmp.Or(s.Audience, baseURL+serve.MCPPath), Clients: clients,
		Scopes: scopesIn(s.Scopes), PersonClaim: cmp.Or(s.PersonClaim, auth.EmailClaim),
	}), nil
}

// checkMCPIssuer says nothing if none is set, or if checkSettings has reported a fault in its settings. found may be nil.
func (d doctor) checkMCPIssuer(ctx context.Context, found *examination) {
	const subject = "mcp oauth"
	origin, _ := d.Origin()
	issuer, _ := d.MCPOAuth.issuer(origin)
	if issuer == nil {
		return
	}
	if _, err := within(ctx, func(ctx context.Context) (any, error) { return nil, issuer.Check(ctx) }); err != nil {
		d.report(Finding{
			Fault, subject, fmt.Sprintf("Tokens from %s cannot be checked: %.300s", issuer.Issuer, strings.Join(strings.Fields(err.Error()), " ")),
			"See that the issuer is running, and that TWOKEY_MCP_ISSUER is spelt exactly as in its tokens. Keys work meanwhile.",
		})
	} else {
		d.report(Finding{Healthy, subject, fmt.Sprintf("%s publishes its keys. Its tokens must be for %s.", issuer.Issuer, issuer.Audience), ""})
	}
	if found == nil {
		return
	}
	for _, client := range slices.Sorted(maps.Keys(issuer.Clients)) {
		name := issuer.Clients[client]
		if !slices.ContainsFunc(found.agents, func(agent *models.Agent) bool { return agent.Name == name && agent.RevokedAt == 0 }) {
			d.report(Finding{
				Fault, subject, fmt.Sprintf("The client %s is mapped to the agent %s, which is missing or revoked.", client, name),
				"Create it with `twokey agent add`, restore it with `twokey agent rotate`, or change TWOKEY_MCP_CLIENTS.",
			})
		}
	}
}
