package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

const (
	bankSecret = "the-banks-client-secret"
	bankPolicy = `
version: 1
review: {allow_tokens: true}
services:
  bank:
    url: ${BANK_URL}
    headers: {X-Team: support}
    oauth2: {token_url: "${ISSUER}/token", client_id: twokey, client_secret: "${BANK_SECRET}", scopes: [refunds]}
    tls: {ca_file: bank/cert.pem, cert_file: cert.pem, key_file: key.pem}
    rate: 100/s
    check: /orders/any
upstreams:
  desk: {service: bank, url: /mcp}
tools:
  refund_order:
    effects: [mutate]
    service: bank
    targets: [{name: order, url: "/orders/{{ args.order_id }}"}]
    amount: args.amount
    currency: USD
    http:
      method: POST
      url: /refunds
      headers: {X-Approved-By: "{{ approved_by }}"}
      add_to_body: {request_id: idempotency_key}
  desk_whoami: {upstream: desk, effects: [read]}
profiles:
  support: {tools: ["*"]}
rules:
  - {name: risk, tools: [refund_order], hook: {service: bank, url: /decide}}
`
)

// bank demands a client certificate, asks the issuer about every token, and repeats the token in every answer.
type bank struct {
	issuer string

	mu              sync.Mutex
	tokens, refunds []string
}

func (b *bank) admits(r *http.Request) bool {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	form := url.Values{"token": {token}, "client_id": {"bank"}, "client_secret": {"bank"}}
	question, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, b.issuer+"/token/introspection", strings.NewReader(form.Encode()))
	question.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(question)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	var about struct {
		Active bool   `json:"active"`
		Scope  string `json:"scope"`
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Contains(b.tokens, token) {
		b.tokens = append(b.tokens, token)
	}
	return json.UnmarshalRead(response.Body, &about) == nil && about.Active && about.Scope == "refunds" && r.Header.Get("X-Team") == "support"
}

func startBankIssuer(t *testing.T) *testenv.Issuer {
	t.Helper()
	return testenv.StartIssuer(t, testenv.IssuerConfig{Scopes: []string{"refunds"}, Clients: []testenv.IssuerClient{
		{ID: "twokey", Secret: bankSecret}, {ID: "bank", Secret: "bank", AuthMethod: "client_secret_post"},
	}})
}

func (b *bank) handler() http.Handler {
	desk := mcp.NewServer(&mcp.Implementation{Name: "desk"}, nil)
	mcp.AddTool(desk, &mcp.Tool{Name: "whoami"}, func(_ context.Context, r *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: r.Extra.Header.Get("Authorization")}}}, nil, nil
	})
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"caller": %q}`, r.Header.Get("Authorization"))
	}
	routes := http.NewServeMux()
	routes.Handle("/api/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return desk }, nil))
	routes.HandleFunc("GET /api/orders/{id}", echo)
	routes.HandleFunc("POST /api/decide", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"decision": "ask"}`) })
	routes.HandleFunc("POST /api/refunds", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		b.mu.Lock()
		defer b.mu.Unlock()
		b.refunds = append(b.refunds, r.Header.Get("X-Approved-By")+" "+string(body))
		echo(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !b.admits(r) {
			w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

// withBank returns a rig that has not started, with a bank and its issuer behind it.
func withBank(t *testing.T) (*rig, *bank, *testenv.Issuer) {
	issuer := startBankIssuer(t)
	b := &bank{issuer: issuer.URL}
	server := httptest.NewUnstartedServer(b.handler())
	t.Cleanup(server.Close)
	r := embedded(t)
	testenv.Must(t, os.Mkdir(filepath.Join(r.Dir, "bank"), 0o700))
	own, client := testenv.NewKeyPair(t, filepath.Join(r.Dir, "bank")), testenv.NewKeyPair(t, r.Dir)
	certificate, err := tls.LoadX509KeyPair(own.CertFile, own.KeyFile)
	testenv.Must(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: client.Trust.RootCAs}
	server.StartTLS()
	r.Env = append(r.Env, "BANK_URL="+server.URL+"/api/", "ISSUER="+issuer.URL, "BANK_SECRET="+bankSecret)
	r.writePolicy(bankPolicy)
	return r, b, issuer
}

func TestAServiceWithRealTokensAndAClientCertificate(t *testing.T) {
	t.Parallel()
	r, b, issuer := withBank(t)
	r.start()
	reviewer := r.clientOf(r.addReviewer("ana", "support"))
	whoami := api.Submission{Tool: "desk_whoami", Arguments: []byte("{}")}
	testenv.Contains(t, string(r.propose(whoami).Output), "Bearer ${access token}")
	action := r.propose(refund("refund_order", "1042", 20))
	testenv.Equal(t, []any{action.Status, issuer.Grants("twokey")}, []any{api.StatusPending, 1})

	// The issuer goes down, and comes back having forgotten every token.
	issuer.Halt()
	r.vote(reviewer, action, api.Approve)
	r.await(action.ID, func(a *api.Action) bool {
		return strings.Contains(a.Message, "no access token could be had for the service bank")
	})
	issuer.Resume(t)
	done := r.finished(action.ID)
	testenv.Equal(t, []any{done.Status, done.ReviewDigest}, []any{api.StatusSucceeded, action.ReviewDigest})
	testenv.Contains(t, string(done.Output), "Bearer ${access token}")
	issuer.Halt()
	issuer.Resume(t)
	testenv.Equal(t, r.propose(whoami).Status, api.StatusSucceeded)

	testenv.Contains(t, r.doctor(true), "ok services bank was reached with its credentials, and it answered 200 OK")
	r.Env = append(r.Env, "BANK_SECRET=wrong")
	testenv.Contains(t, r.doctor(false), "FAULT services bank cannot be used", "401 Unauthorized (invalid_client)")
	r.Env = append(r.Env, "BANK_SECRET=")
	testenv.Contains(t, r.doctor(true), "warning services bank was not tried, since this environment lacks BANK_SECRET")

	b.mu.Lock()
	refunds, secrets := b.refunds, append(slices.Clone(b.tokens), bankSecret)
	b.mu.Unlock()
	testenv.Equal(t, refunds, []string{`ana@example.com {"amount":20,"order_id":"1042","request_id":"` + done.IdempotencyKey + `"}`})
	testenv.Must(t, r.server.Stop())
	testenv.Lacks(t, r.Output(), secrets...)
	data := os.DirFS(filepath.Join(r.Dir, "twokey-data"))
	files, err := fs.Glob(data, "*.db*")
	testenv.Must(t, err)
	var stored []byte
	for _, name := range files {
		content, err := fs.ReadFile(data, name)
		testenv.Must(t, err)
		stored = append(stored, content...)
	}
	testenv.Contains(t, string(stored), "${access token}")
	testenv.Lacks(t, string(stored), secrets...)
}
