package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/twokey/twokey/api"
)

const (
	// keysLifetime is how long a key that the issuer has withdrawn can still be trusted.
	keysLifetime = time.Hour
	// fetchBurst is how many requests go to the issuer at once. After those it gets one a second, whatever tokens are sent to us.
	fetchBurst = 10
	// maxKeySet is the most of a key set that Check reads.
	maxKeySet = 1 << 20
)

var publicKeyAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// TokenIssuerConfig says whose access tokens the MCP endpoint takes.
type TokenIssuerConfig struct {
	Issuer, Audience string
	// Clients holds the agent of each client.
	Clients map[string]string
	// Scopes are those that clients are told to ask for.
	Scopes []string
	// PersonClaim names the claim that holds a person's address.
	PersonClaim string
}

// TokenIssuer is an OAuth authorization server. It is first contacted when a token arrives, so it may be down at start.
type TokenIssuer struct {
	TokenIssuerConfig
	client      *http.Client
	discovering singleflight.Group
	keys        atomic.Pointer[issuerKeys]
}

type issuerKeys struct {
	*oidc.RemoteKeySet
	until time.Time
}

// NewTokenIssuer returns the issuer, without contacting it.
func NewTokenIssuer(config TokenIssuerConfig) *TokenIssuer {
	client := providerClient()
	client.Transport = pacedTransport{rate.NewLimiter(1, fetchBurst)}
	return &TokenIssuer{TokenIssuerConfig: config, client: client}
}

// pacedTransport is needed since go-oidc fetches the keys again for every signature that it cannot verify.
type pacedTransport struct{ *rate.Limiter }

func (p pacedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := p.Wait(request.Context()); err != nil {
		return nil, err
	}
	return http.DefaultTransport.RoundTrip(request)
}

// ErrIssuerDown is wrapped with its cause, which is for the log.
var ErrIssuerDown = api.Problemf(api.ProblemUnavailable,
	"Twokey cannot get the issuer's keys to check the token. Try again shortly; the server's log has the cause.").After(2 * time.Second)

func (i *TokenIssuer) checkSignature(ctx context.Context, token string) error {
	keys, err := i.currentKeys(ctx)
	if err == nil {
		_, err = keys.VerifySignature(ctx, token)
		if err != nil && errors.Unwrap(err) == nil && ctx.Err() == nil { // Only a failed fetch has a cause.
			return badToken("The token's signature matches none of the issuer's keys.")
		}
	}
	if err != nil {
		return fmt.Errorf("%w (%.300s)", ErrIssuerDown, err.Error())
	}
	return nil
}

func (i *TokenIssuer) currentKeys(ctx context.Context) (*issuerKeys, error) {
	if keys := i.keys.Load(); keys != nil && time.Now().Before(keys.until) {
		return keys, nil
	}
	_, err, _ := i.discovering.Do("", func() (any, error) {
		// Other requests wait for this one, so it goes on if its own client leaves.
		address, err := i.discoverKeys(context.WithoutCancel(ctx))
		if err == nil {
			i.keys.Store(&issuerKeys{oidc.NewRemoteKeySet(oidc.ClientContext(context.Background(), i.client), address), time.Now().Add(keysLifetime)})
		}
		return nil, err
	})
	return i.keys.Load(), err
}

func (i *TokenIssuer) discoverKeys(ctx context.Context) (address string, err error) {
	remote, err := oidc.NewProvider(oidc.ClientContext(ctx, i.client), i.Issuer)
	if err != nil {
		return "", fmt.Errorf("discovery: %w", err)
	}
	var metadata claims
	err = remote.Claims(&metadata)
	return claim[string](metadata, "jwks_uri"), err
}

// Check reads the issuer's metadata and keys, and says what would keep its tokens from being verified.
func (i *TokenIssuer) Check(ctx context.Context) error {
	address, err := i.discoverKeys(ctx)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := i.client.Do(request)
	if err != nil {
		return fmt.Errorf("its keys: %w", err)
	}
	defer response.Body.Close()
	var set struct{ Keys []json.RawMessage }
	if json.NewDecoder(io.LimitReader(response.Body, maxKeySet)).Decode(&set) != nil || len(set.Keys) == 0 {
		return fmt.Errorf("%s answered %s, with no keys", address, response.Status)
	}
	return nil
}

// ParseClientMapping reads entries such as desktop-app=support-bot.
func ParseClientMapping(entries []string) (map[string]string, error) {
	agents := map[string]string{}
	for _, entry := range slices.DeleteFunc(entries, func(entry string) bool { return strings.TrimSpace(entry) == "" }) {
		client, agent := cutPair(entry)
		if client == "" {
			return nil, fmt.Errorf("%q must have the form CLIENT=AGENT", entry)
		}
		if err := checkName("agent name", agent); err != nil {
			return nil, err
		}
		if other, taken := agents[client]; taken && other != agent {
			return nil, fmt.Errorf("the client %q is mapped to both %s and %s", client, other, agent)
		}
		agents[client] = agent
	}
	return agents, nil
}
