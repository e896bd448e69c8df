package auth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

const providerTimeout = 10 * time.Second

// ProviderConfig describes an OpenID Connect provider, and Twokey as its client.
type ProviderConfig struct {
	Issuer, ClientID, ClientSecret string
	Scopes                         []string
	// GroupsClaim names the claim whose values Roles and Groups map.
	GroupsClaim string
	// Where a mapping is empty, admins keep that part of a person's access themselves.
	Roles, Groups Mapping
}

// Provider is an OpenID Connect provider. It is first contacted when someone signs in, so it may be down at start.
type Provider struct {
	config     ProviderConfig
	client     *http.Client
	discovered atomic.Pointer[oidc.Provider]
}

// NewProvider returns the provider, without contacting it.
func NewProvider(config ProviderConfig) *Provider {
	if !slices.Contains(config.Scopes, oidc.ScopeOpenID) {
		config.Scopes = append([]string{oidc.ScopeOpenID}, config.Scopes...)
	}
	return &Provider{config: config, client: providerClient()}
}

func providerClient() *http.Client {
	return &http.Client{
		Timeout: providerTimeout,
		// A redirect could take the client secret elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// MapsRoles reports whether each sign-in replaces a person's roles. It is false for nil.
func (p *Provider) MapsRoles() bool { return p != nil && len(p.config.Roles) > 0 }

// MapsGroups is MapsRoles for groups.
func (p *Provider) MapsGroups() bool { return p != nil && len(p.config.Groups) > 0 }

var (
	errProviderDown = api.Problemf(api.ProblemUnavailable,
		"Twokey got no usable answer from the sign-in provider. Try again shortly; the server's log has the cause.").After(2 * time.Second)
	errBadToken = api.Problemf(api.ProblemUnauthenticated,
		"The sign-in provider's answer did not pass Twokey's checks. The server's log has the cause.")
)

func (p *Provider) connect(ctx context.Context, callback string) (*oidc.Provider, *oauth2.Config, error) {
	remote := p.discovered.Load()
	if remote == nil {
		var err error
		if remote, err = oidc.NewProvider(oidc.ClientContext(ctx, p.client), p.config.Issuer); err != nil {
			return nil, nil, fmt.Errorf("%w (discovery: %.300s)", errProviderDown, err.Error())
		}
		p.discovered.Store(remote)
	}
	return remote, &oauth2.Config{
		ClientID: p.config.ClientID, ClientSecret: p.config.ClientSecret, Scopes: p.config.Scopes,
		Endpoint: remote.Endpoint(), RedirectURL: callback,
	}, nil
}

func (p *Provider) authorizationURL(ctx context.Context, f flow, callback string) (string, error) {
	_, client, err := p.connect(ctx, callback)
	if err != nil {
		return "", err
	}
	options := []oauth2.AuthCodeOption{oidc.Nonce(f.nonce()), oauth2.S256ChallengeOption(f.verifier())}
	if f.Again {
		options = append(options, oauth2.SetAuthURLParam("max_age", "0"), oauth2.SetAuthURLParam("prompt", "login"))
	}
	return client.AuthCodeURL(f.state(), options...), nil
}

// identify trades a code for what the provider says about the person. Its errors are safe to log.
func (p *Provider) identify(ctx context.Context, f flow, code, callback string) (identity, error) {
	remote, client, err := p.connect(ctx, callback)
	if err != nil {
		return identity{}, err
	}
	ctx = oidc.ClientContext(ctx, p.client)
	tokens, err := client.Exchange(ctx, code, oauth2.VerifierOption(f.verifier()))
	if err != nil {
		return identity{}, fmt.Errorf("%w (token endpoint: %s)", errProviderDown, withoutBody(err))
	}
	subject, said, err := p.verify(ctx, remote, tokens, f.nonce())
	if err != nil {
		return identity{}, fmt.Errorf("%w (ID token: %.300s)", errBadToken, err.Error())
	}
	// Some providers keep the ID token small, and leave the rest to the UserInfo endpoint.
	var more claims
	if needed := p.lacksSomething(said); (needed || said.name() == "") && remote.UserInfoEndpoint() != "" {
		more, err = userInfo(ctx, remote, tokens, subject)
		if err != nil && needed { // No one is kept out for want of a name.
			return identity{}, err
		}
	}
	return p.identityOf(subject, said, more), nil
}

func userInfo(ctx context.Context, remote *oidc.Provider, tokens *oauth2.Token, subject string) (said claims, err error) {
	info, err := remote.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
	if err != nil {
		return nil, fmt.Errorf("%w (UserInfo endpoint: %s)", errProviderDown, withoutBody(err))
	}
	if info.Subject != subject || info.Claims(&said) != nil {
		return nil, fmt.Errorf("%w (UserInfo is not about the ID token's subject)", errBadToken)
	}
	return said, nil
}

func (p *Provider) verify(ctx context.Context, remote *oidc.Provider, tokens *oauth2.Token, nonce string) (subject string, said claims, err error) {
	raw, _ := tokens.Extra("id_token").(string)
	token, err := remote.Verifier(&oidc.Config{ClientID: p.config.ClientID}).Verify(ctx, raw)
	if err != nil {
		return "", nil, err
	}
	if err := token.Claims(&said); err != nil {
		return "", nil, err
	}
	switch party := claim[string](said, "azp"); {
	case token.Nonce != nonce:
		return "", nil, errors.New("its nonce is not that of this sign-in")
	case party != "" && party != p.config.ClientID:
		return "", nil, errors.New("it was issued to another client")
	case !usableSubject(token.Subject):
		return "", nil, errors.New("it has no usable subject")
	}
	return token.Subject, said, nil
}

func usableSubject(subject string) bool {
	return subjectPattern.MatchString(subject) && utf8.RuneCountInString(subject) <= 255
}

var (
	subjectPattern   = regexp.MustCompile(`^[^\p{C}\x{FFFD}]+$`)
	errorCodePattern = regexp.MustCompile(`^[a-z_]{1,40}$`)
)

// withoutBody describes a failed request without the provider's own words, which may repeat a secret or a token.
func withoutBody(err error) string {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return fmt.Sprintf("status %d %s", refusal.Response.StatusCode, errorCodePattern.FindString(refusal.ErrorCode))
	}
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		return unreachable.Error()
	}
	return "it refused, or its answer cannot be read"
}

// identity is what the provider says about someone who has signed in there.
type identity struct {
	issuer, subject string
	// email is empty unless the provider has verified it.
	email string
	// name is empty unless the provider gives one that can be shown.
	name string
	// values holds those of the groups claim, and groups says whether the provider listed them.
	values    []string
	groups    groupsState
	fromEntra bool
	// signedInAt is when they last proved who they are, or zero if the provider does not say.
	signedInAt models.Instant
}

func (p *Provider) mapsAccess() bool { return p.MapsRoles() || p.MapsGroups() }

func (p *Provider) mapsAddresses() bool { return p.config.GroupsClaim == EmailClaim }

// spellingsOf returns the mapped values that are this address, in whatever case the settings have it.
func (p *Provider) spellingsOf(email string) (values []string) {
	for _, mapping := range []Mapping{p.config.Roles, p.config.Groups} {
		for value := range mapping {
			if plainAddress(value) == email {
				values = append(values, value)
			}
		}
	}
	return values
}

func (p *Provider) lacksSomething(said claims) bool {
	_, groups := said.groups(p.config.GroupsClaim)
	return !said.settlesEmail() || (p.mapsAccess() && groups == groupsAbsent)
}

// identityOf reads the ID token, and UserInfo for what that leaves out.
func (p *Provider) identityOf(subject string, token, info claims) identity {
	who := identity{issuer: p.config.Issuer, subject: subject, email: token.verifiedEmail(), fromEntra: token.fromEntra()}
	if !token.settlesEmail() {
		who.email = info.verifiedEmail()
	}
	who.name = cmp.Or(token.name(), info.name())
	who.values, who.groups = token.groups(p.config.GroupsClaim)
	if who.groups == groupsAbsent {
		who.values, who.groups = info.groups(p.config.GroupsClaim)
	}
	if p.mapsAddresses() {
		who.values = p.spellingsOf(who.email)
	}
	if seconds := claim[float64](token, "auth_time"); seconds > 0 {
		who.signedInAt = models.InstantOf(time.Unix(int64(seconds), 0))
	}
	return who
}

// Mapping lists, for each value of the groups claim, the roles or the groups that it gives.
type Mapping map[string][]string

// ParseRoleMapping reads entries such as twokey-admins=admin.
func ParseRoleMapping(entries []string) (Mapping, error) {
	return parseMapping(entries, "ROLE", func(name string) error {
		_, _, err := checkAccess([]models.Role{models.Role(name)}, nil)
		return err
	})
}

// ParseGroupMapping reads entries such as Finance Team=finance.
func ParseGroupMapping(entries []string) (Mapping, error) {
	return parseMapping(entries, "GROUP", checkGroup)
}

func parseMapping(entries []string, kind string, check func(name string) error) (Mapping, error) {
	mapping := Mapping{}
	for _, entry := range entries {
		value, name := cutPair(entry)
		name = strings.ToLower(name)
		if value == "" {
			return nil, fmt.Errorf("%q must have the form VALUE=%s", entry, kind)
		}
		if err := check(name); err != nil {
			return nil, err
		}
		mapping[value] = append(mapping[value], name)
	}
	return mapping, nil
}

// cutPair splits at the last equals sign, since the provider's value may have some. Without one, the value is empty.
func cutPair(entry string) (value, name string) {
	i := strings.LastIndex(entry, "=")
	return strings.TrimSpace(entry[:max(i, 0)]), strings.TrimSpace(entry[i+1:])
}

func mapped[Name ~string](mapping Mapping, values []string) (names []Name) {
	for _, value := range values {
		for _, name := range mapping[value] {
			names = append(names, Name(name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
