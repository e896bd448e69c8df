package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

const (
	tokenTimeout = 8 * time.Second
	// renewBefore is how long before its end a token is renewed, unless that is over half its life.
	renewBefore = time.Minute
	// assumedLife is for a token that comes with no expiry.
	assumedLife = 10 * time.Minute
	// maxIssuerPause bounds a token endpoint's Retry-After.
	maxIssuerPause = 5 * time.Minute
	// tokenName stands for a token that a server echoes, as a secret's name does.
	tokenName = "access token"
	// tokensHidden is how many of a service's latest tokens are taken out of its answers.
	tokensHidden = 4
)

type token struct {
	value               string
	got, renew, expires time.Time
}

// tokens holds one service's access token, in memory only.
type tokens struct {
	fetches singleflight.Group

	mu      sync.Mutex
	current *token
	recent  []string
	// refusal stands until pausedUntil, if the token endpoint asked for a pause.
	refusal     string
	pausedUntil time.Time
}

// drop forgets the current token if it is the given one, or in any case with nil.
func (ts *tokens) drop(refused *token) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if refused == nil || ts.current == refused {
		ts.current = nil
	}
}

// redact takes the latest tokens out of an answer. All get one name, so a target that echoes them reads the same after a renewal.
func (ts *tokens) redact(answer []byte, cut bool) []byte {
	if ts == nil {
		return answer
	}
	ts.mu.Lock()
	recent := ts.recent
	ts.mu.Unlock()
	for _, value := range slices.Backward(recent) {
		answer = redact(answer, cut, map[string]string{tokenName: value})
	}
	return answer
}

func (e *Executor) prepareToken(ctx context.Context, service *calls.Service) error {
	if service.OAuth2 == nil {
		return nil
	}
	_, err := e.tokenFor(ctx, service, e.services.identityOf(service), true)
	return err
}

// tokenFor returns a token that has not expired. With early, it first tries to renew one that soon will.
func (e *Executor) tokenFor(ctx context.Context, service *calls.Service, id *identity, early bool) (*token, error) {
	via, err := e.clientsOf(service, id)
	if err != nil {
		return nil, err
	}
	ts := &id.tokens
	ts.mu.Lock()
	current, refusal, pause := ts.current, ts.refusal, time.Until(ts.pausedUntil)
	ts.mu.Unlock()
	usable := func() bool { return current != nil && time.Now().Before(current.expires) }
	if usable() && (!early || time.Now().Before(current.renew)) {
		return current, nil
	}
	err = &unsentError{cause: refusal, retryAfter: pause}
	if pause <= 0 {
		// One request serves all who wait, so it outlives any one of them.
		fetch := ts.fetches.DoChan("", func() (any, error) { return ts.keep(e.fetchToken(service, via.issuer)) })
		select {
		case result := <-fetch:
			if err = result.Err; err == nil {
				return result.Val.(*token), nil
			}
		case <-ctx.Done():
			err = noToken(service, "none came in time", 0)
		}
	}
	if usable() {
		return current, nil
	}
	return nil, err
}

// keep remembers what came of asking for a token.
func (ts *tokens) keep(fresh *token, err error) (*token, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if err != nil {
		ts.refusal, ts.pausedUntil = err.Error(), time.Now().Add(min(retryAfterOf(err), maxIssuerPause))
		return nil, err
	}
	ts.current = fresh
	ts.recent = slices.Concat(ts.recent[max(len(ts.recent)-tokensHidden+1, 0):], []string{fresh.value})
	return fresh, nil
}

func noToken(service *calls.Service, why string, retryAfter time.Duration) error {
	return &unsentError{cause: fmt.Sprintf("no access token could be had for the service %s: %s", service.Name, why), retryAfter: retryAfter}
}

var tokenPattern = regexp.MustCompile(`^[!-~]+$`)

func (e *Executor) fetchToken(service *calls.Service, via *egress.Client) (*token, error) {
	config, err := e.credentialsOf(service.OAuth2)
	if err != nil {
		return nil, noToken(service, describe(err), 0)
	}
	endpoint := &tokenEndpoint{via: via}
	ctx, cancel := context.WithTimeout(context.Background(), tokenTimeout)
	defer cancel()
	asked := time.Now()
	granted, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: endpoint}))
	if err != nil {
		// The library's error quotes the answer, which may hold the client's secret.
		return nil, noToken(service, strings.Join(slices.Compact(endpoint.said), ", and then "), endpoint.retryAfter)
	}
	if granted.Type() != "Bearer" || !tokenPattern.MatchString(granted.AccessToken) {
		return nil, noToken(service, "what its token endpoint gave is not a bearer token", 0)
	}
	life := assumedLife
	if !granted.Expiry.IsZero() {
		life = time.Until(granted.Expiry)
	}
	expires := asked.Add(life)
	return &token{value: granted.AccessToken, got: time.Now(), renew: expires.Add(-min(renewBefore, life/2)), expires: expires}, nil
}

func (e *Executor) credentialsOf(spec *calls.OAuth2) (*clientcredentials.Config, error) {
	secrets := e.newSecrets()
	endpoint, err := build(context.Background(), calls.Request{Method: http.MethodPost, URL: spec.TokenURL}, secrets)
	if err != nil {
		return nil, err
	}
	resolve := secrets.resolver(&err)
	config := &clientcredentials.Config{
		TokenURL: endpoint.URL.String(), ClientID: resolve(spec.ClientID), ClientSecret: resolve(spec.ClientSecret),
		Scopes: spec.Scopes, EndpointParams: url.Values{},
	}
	for name, text := range spec.Params {
		config.EndpointParams.Set(name, resolve(text))
	}
	if spec.ClientSecret == nil {
		config.AuthStyle = oauth2.AuthStyleInParams
	}
	return config, err
}

// tokenEndpoint carries the library's requests, and says in our own words what came of each. There
// can be two, since the library tries the client's secret in a header and then in the form.
type tokenEndpoint struct {
	via        *egress.Client
	said       []string
	retryAfter time.Duration
}

// tokenErrorPattern finds the error codes of RFC 6749 and RFC 8707, and no free text.
var tokenErrorPattern = regexp.MustCompile(
	`\b(?:invalid_(?:request|client|grant|scope|target)|unauthorized_client|unsupported_grant_type|access_denied)\b`)

var errNoToken = errors.New("no token")

func (t *tokenEndpoint) RoundTrip(request *http.Request) (*http.Response, error) {
	if t.retryAfter > 0 {
		return nil, errNoToken
	}
	answer, err := t.via.Read(request)
	if err != nil {
		t.said = append(t.said, describe(err))
		return nil, errNoToken
	}
	said := "its token endpoint answered " + statusLine(answer.Status)
	if code := tokenErrorPattern.Find(answer.Body); code != nil {
		said += " (" + string(code) + ")"
	}
	if outcomeOf(answer.Status) != Succeeded {
		// The library never sees a redirect, so the secret cannot follow one.
		t.said, t.retryAfter = append(t.said, said), egress.RetryAfter(answer.Header)
		return nil, errNoToken
	}
	t.said = append(t.said, said+", but with no token")
	return &http.Response{StatusCode: answer.Status, Header: answer.Header, Body: io.NopCloser(bytes.NewReader(answer.Body))}, nil
}
