package mcp

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gin-gonic/gin"
	mcpauth "github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
)

// metadataPath is where a client learns which issuer to ask for a token (RFC 9728).
const metadataPath = "/.well-known/oauth-protected-resource"

// routeMetadata adds the endpoint's own address, and the one that clients fall back on.
func (s *Server) routeMetadata(r gin.IRouter) {
	metadata := gin.WrapH(mcpauth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
		Resource: s.BaseURL + serve.MCPPath, ResourceName: "Twokey", AuthorizationServers: []string{s.MCPIssuer.Issuer},
		ScopesSupported: s.MCPIssuer.Scopes, BearerMethodsSupported: []string{"header"},
	}))
	r.GET(metadataPath+serve.MCPPath, metadata)
	r.GET(metadataPath, metadata)
}

// keyOrToken finds who holds an agent's key or an access token. It sets the challenge for one who holds neither.
func (s *Server) keyOrToken(c *gin.Context, credential string) (caller auth.Caller, err error) {
	switch {
	case credential == "":
		err = api.Problemf(api.ProblemUnauthenticated, "Send Authorization: Bearer with an agent's key, or an access token from %s.", s.MCPIssuer.Issuer)
	case auth.IsOwnCredential(credential):
		caller, err = s.Directory.Bearer(c.Request.Context(), credential)
	default:
		caller, err = s.Directory.OAuthCaller(c.Request.Context(), s.MCPIssuer, credential)
	}
	if errors.Is(err, auth.ErrIssuerDown) {
		s.Log.Warn("an access token cannot be checked", "error", err)
	}
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Code == api.ProblemUnauthenticated {
		challenge := fmt.Sprintf(`Bearer resource_metadata="%s"`, s.BaseURL+metadataPath+serve.MCPPath)
		if scopes := s.MCPIssuer.Scopes; len(scopes) > 0 {
			challenge += fmt.Sprintf(`, scope="%s"`, quotable(strings.Join(scopes, " ")))
		}
		if credential != "" {
			challenge += fmt.Sprintf(`, error="invalid_token", error_description="%s"`, quotable(problem.Detail))
		}
		c.Header("WWW-Authenticate", challenge)
	}
	return caller, err
}

// quotable leaves out the characters that RFC 6750 does not allow in a challenge's values.
func quotable(text string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '"' || r == '\\' {
			return -1
		}
		return r
	}, text)
}
