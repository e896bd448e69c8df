// Package ssotest is an OpenID Connect provider that misbehaves, for the tests that testenv.StartIssuer's real one cannot
// serve: it signs any claims at all, takes a code twice, ignores max_age, and repeats secrets in its errors.
package ssotest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"golang.org/x/oauth2"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

// The one client that the provider knows, and how each of its access tokens starts.
const (
	ClientID     = "twokey"
	ClientSecret = "the-client-secret"
	TokenPrefix  = "access-token-"
)

// Claims is laid over an ID token's usual ones, and nil removes one. Two names are instructions:
// "userinfo" holds the Claims of that endpoint, and "forged" has the token signed with an unknown key.
type Claims map[string]any

// Provider is a running provider.
type Provider struct {
	URL string

	t     testing.TB
	key   *ecdsa.PrivateKey
	mu    sync.Mutex
	down  bool
	codes map[string]authorization
}

type authorization struct {
	request url.Values
	claims  Claims
}

// New starts a provider, which stops with the test.
func New(t testing.TB) *Provider {
	t.Helper()
	p := &Provider{t: t, key: newKey(t), codes: map[string]authorization{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/openid-configuration", p.describe)
	mux.Handle("GET /keys", &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: p.key.Public(), KeyID: "key", Algorithm: oidc.ES256}}})
	mux.HandleFunc("POST /token", p.token)
	mux.HandleFunc("GET /userinfo", p.userInfo)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.down {
			http.Error(w, "down for maintenance", http.StatusServiceUnavailable)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	p.URL = server.URL
	return p
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Must(t, err)
	return key
}

// SetDown makes every endpoint fail, or work again.
func (p *Provider) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// Sign returns a JWT with just these claims, under the provider's key unless "forged" is one of them.
func (p *Provider) Sign(claims Claims) string {
	key := p.key
	if claims["forged"] != nil {
		key = newKey(p.t)
	}
	return oidctest.SignIDToken(key, "key", oidc.ES256, string(canon.Marshal(claims)))
}

func (p *Provider) describe(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, Claims{
		"issuer": p.URL, "authorization_endpoint": p.URL + "/authorize", "token_endpoint": p.URL + "/token",
		"userinfo_endpoint": p.URL + "/userinfo", "jwks_uri": p.URL + "/keys", "id_token_signing_alg_values_supported": []string{oidc.ES256},
	})
}

// Answer signs a subject in at an authorization URL, and returns where that leads.
// Unless the claims say otherwise, their address is a verified SUBJECT@example.com.
func (p *Provider) Answer(address, subject string, said Claims) (callback string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	parsed, err := url.Parse(address)
	testenv.Must(p.t, err)
	request := parsed.Query()
	claims := Claims{
		"iss": p.URL, "aud": ClientID, "sub": subject, "nonce": request.Get("nonce"), "exp": time.Now().Add(time.Hour).Unix(),
		"auth_time": time.Now().Unix(), "email": subject + "@example.com", "email_verified": true,
	}
	maps.Copy(claims, said)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	code := rand.Text()
	p.codes[code] = authorization{request: request, claims: claims}
	return request.Get("redirect_uri") + "?" + url.Values{"code": {code}, "state": {request.Get("state")}}.Encode()
}

// token takes a code more than once, so that tests see Twokey's own guard against a replay.
func (p *Provider) token(w http.ResponseWriter, r *http.Request) {
	code := r.PostFormValue("code")
	given, known := p.codes[code]
	id, secret, _ := r.BasicAuth()
	if !known || id != ClientID || secret != ClientSecret || r.PostFormValue("redirect_uri") != given.request.Get("redirect_uri") ||
		oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier")) != given.request.Get("code_challenge") {
		// A careless provider repeats what it was sent.
		reply(w, http.StatusBadRequest, Claims{"error": "invalid_grant", "error_description": secret + " " + r.PostForm.Encode()})
		return
	}
	reply(w, http.StatusOK, Claims{
		"token_type": "Bearer", "access_token": TokenPrefix + code,
		"id_token": p.Sign(given.claims),
	})
}

func (p *Provider) userInfo(w http.ResponseWriter, r *http.Request) {
	for code, given := range p.codes {
		if r.Header.Get("Authorization") == "Bearer "+TokenPrefix+code {
			info := Claims{"sub": given.claims["sub"]}
			more, _ := given.claims["userinfo"].(Claims)
			maps.Copy(info, more)
			reply(w, http.StatusOK, info)
			return
		}
	}
	w.WriteHeader(http.StatusUnauthorized)
}

func reply(w http.ResponseWriter, status int, body Claims) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(canon.Marshal(body))
}
