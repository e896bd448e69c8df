package testenv

import (
	"bytes"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/oauth2"

	"github.com/twokey/twokey/internal/throwaway"
)

// IssuerConfig is all that an Issuer knows.
type IssuerConfig struct {
	// Port is on 127.0.0.1. Zero takes a free one.
	Port    int            `json:"port"`
	Clients []IssuerClient `json:"clients"`
	// Accounts holds each subject's claims, which go into ID tokens and access tokens.
	Accounts map[string]map[string]any `json:"accounts"`
	// Resources are the indicators (RFC 8707) that may be asked for. The access token is then a JWT with that audience.
	// Any other access token is opaque, and can be looked up at /token/introspection.
	Resources []string `json:"resources"`
	// Scopes are those that exist besides OpenID Connect's own.
	Scopes []string `json:"scopes"`
	// Claims lists the claims that each scope gives, besides the usual ones. The profile scope gives all those in Accounts.
	Claims map[string][]string `json:"claims"`
	// ThinTokens leaves a person's claims out of ID tokens, so that only UserInfo has them.
	ThinTokens bool `json:"thin_tokens"`
	// UserInfo, if set, lists the only claims that UserInfo gives.
	UserInfo []string `json:"userinfo,omitzero"`
}

// IssuerClient is a registered client. A secret gives it the client-credentials grant, and a redirect the authorization-code grant.
type IssuerClient struct {
	ID           string   `json:"id"`
	Secret       string   `json:"secret,omitzero"`
	RedirectURIs []string `json:"redirect_uris,omitzero"`
	// AuthMethod is such as client_secret_post. It defaults to client_secret_basic, or to none without a secret.
	AuthMethod string `json:"auth_method,omitzero"`
	// Resource is the one that its tokens are for if it asks for none.
	Resource string `json:"resource,omitzero"`
	// TokenSeconds is how long its tokens last. It defaults to an hour.
	TokenSeconds int `json:"token_seconds,omitzero"`
}

// Issuer is npm's oidc-provider, running on loopback.
type Issuer struct {
	// URL is its identifier. Its token endpoint is URL/token, and its keys are at URL/jwks.
	URL string

	config  IssuerConfig
	process *throwaway.Process
}

var issuerReady = regexp.MustCompile(`issuer (http://127\.0\.0\.1:(\d+)) is ready`)

// StartIssuer starts an issuer for this test alone, or skips the test.
func StartIssuer(t testing.TB, config IssuerConfig) *Issuer {
	t.Helper()
	issuer := &Issuer{config: config}
	issuer.Resume(t)
	t.Cleanup(issuer.Halt)
	return issuer
}

// Halt stops the issuer.
func (i *Issuer) Halt() { i.process.Kill() }

// Resume starts a halted issuer at its old address, with a new signing key.
func (i *Issuer) Resume(t testing.TB) {
	t.Helper()
	_, thisFile, _, _ := runtime.Caller(0)
	e2e := filepath.Join(filepath.Dir(thisFile), "..", "..", "e2e")
	if _, err := os.Stat(filepath.Join(e2e, "node_modules", "oidc-provider")); err != nil {
		Missing(t, "oidc-provider")
	}
	config, err := json.Marshal(i.config)
	Must(t, err)
	command := exec.CommandContext(t.Context(), Node22(t), filepath.Join(e2e, "testdata", "issuer", "issuer.mjs"), string(config))
	command.Env = []string{"PATH=" + os.Getenv("PATH")}
	i.process, err = throwaway.Start(t.Context(), command, func(p *throwaway.Process) bool { return issuerReady.MatchString(p.Output()) })
	Must(t, err)
	ready := issuerReady.FindStringSubmatch(i.process.Output())
	i.URL = ready[1]
	i.config.Port, err = strconv.Atoi(ready[2])
	Must(t, err)
}

// SetAccount adds an account or replaces its claims, until the issuer halts. Each must be one that a scope gives.
func (i *Issuer) SetAccount(t testing.TB, subject string, claims map[string]any) {
	t.Helper()
	body, err := json.Marshal(claims)
	Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, i.URL+"/account?id="+url.QueryEscape(subject), bytes.NewReader(body))
	Must(t, err)
	response, err := http.DefaultClient.Do(request)
	Must(t, err)
	Must(t, response.Body.Close())
	Equal(t, response.StatusCode, http.StatusNoContent)
}

// Grants counts the successful token requests that the issuer has logged for a client since it last started.
func (i *Issuer) Grants(clientID string) int {
	return strings.Count(i.process.Output(), "granted to "+clientID+".\n")
}

// SignIn takes an account through the authorization-code flow. The resource may be empty. The ID token is the extra id_token.
func (i *Issuer) SignIn(t testing.TB, client IssuerClient, account, resource string) *oauth2.Token {
	t.Helper()
	flow := oauth2.Config{
		ClientID: client.ID, ClientSecret: client.Secret, RedirectURL: client.RedirectURIs[0],
		Scopes:   append([]string{"openid", "email", "profile"}, i.config.Scopes...),
		Endpoint: oauth2.Endpoint{AuthURL: i.URL + "/auth", TokenURL: i.URL + "/token"},
	}
	verifier := oauth2.GenerateVerifier()
	address := flow.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("resource", resource))
	token, err := flow.Exchange(t.Context(), i.Authorize(t, address, account).Query().Get("code"), oauth2.VerifierOption(verifier))
	Must(t, err)
	return token
}

// Authorize opens an authorization request as an account's browser would, and returns where the issuer sends that browser.
func (i *Issuer) Authorize(t testing.TB, address, account string) *url.URL {
	t.Helper()
	jar, err := cookiejar.New(nil)
	Must(t, err)
	browser := http.Client{Jar: jar, CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		if !strings.HasPrefix(next.URL.String(), i.URL+"/") {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+"&login_hint="+url.QueryEscape(account), nil)
	Must(t, err)
	response, err := browser.Do(request)
	Must(t, err)
	Must(t, response.Body.Close())
	back, err := response.Location()
	if err != nil || back.Query().Has("error") {
		t.Fatalf("the issuer did not sign %s in: %s %v\n%s", account, response.Status, back, i.process.Output())
	}
	return back
}
