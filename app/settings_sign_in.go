package app

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/policy"
)

// SignInSettings says how people sign in. Left empty, it is passwords and the default limits.
type SignInSettings struct {
	Passwords, SessionLifetime, SessionIdle string
	Issuer, ClientID, ClientSecret          string
	Scopes, GroupsClaim, Roles, Groups      string
}

func (s *SignInSettings) flags() []cli.Flag {
	text := textFlags("Sign-in")
	return []cli.Flag{
		text("passwords", "on", "`on` or off; off leaves only single sign-on", &s.Passwords),
		text("session-lifetime", policy.Span(auth.SessionLifetime).String(), "the `time` after which a session ends, however busy", &s.SessionLifetime),
		text("session-idle", policy.Span(auth.SessionIdle).String(), "the `time` after which an unused session ends", &s.SessionIdle),
		text("oidc-issuer", "", "the issuer `URL` of an OpenID Connect provider", &s.Issuer),
		text("oidc-client-id", "", "Twokey's client `id` at the provider", &s.ClientID),
		text("oidc-client-secret", "", "Twokey's client `secret` at the provider", &s.ClientSecret),
		text("oidc-scopes", "openid email profile", "the `scopes` to ask for", &s.Scopes),
		text("oidc-groups-claim", "groups", "the `claim` that roles and groups are mapped from", &s.GroupsClaim),
		text("oidc-roles", "", "`VALUE=ROLE` pairs, separated by commas (default: admins give roles)", &s.Roles),
		text("oidc-groups", "", "`VALUE=GROUP` pairs, separated by commas (default: admins give groups)", &s.Groups),
	}
}

func (s SignInSettings) options() (options auth.Options, err error) {
	if options.SessionLifetime, err = sessionLimit("TWOKEY_SESSION_LIFETIME", s.SessionLifetime, auth.SessionLifetime); err != nil {
		return options, err
	}
	if options.SessionIdle, err = sessionLimit("TWOKEY_SESSION_IDLE", s.SessionIdle, auth.SessionIdle); err != nil {
		return options, err
	}
	switch strings.ToLower(s.Passwords) {
	case "", "on", "true":
	case "off", "false":
		options.PasswordsOff = true
	default:
		return options, fmt.Errorf("TWOKEY_PASSWORDS must be on or off, not %q", s.Passwords)
	}
	switch {
	case s.Issuer != "":
		options.Provider, err = s.provider()
	case options.PasswordsOff:
		err = errors.New("TWOKEY_PASSWORDS=off needs TWOKEY_OIDC_ISSUER, or no one could sign in")
	case s.ClientID+s.ClientSecret+s.Roles+s.Groups != "":
		err = errors.New("the TWOKEY_OIDC_ settings need TWOKEY_OIDC_ISSUER too")
	}
	return options, err
}

func sessionLimit(name, text string, fallback time.Duration) (time.Duration, error) {
	if text == "" {
		return fallback, nil
	}
	span, err := policy.ParseSpan(text)
	if err != nil || time.Duration(span) < time.Minute {
		return 0, fmt.Errorf("%s must be a minute or more, such as 30m, 12h or 7d, not %q", name, text)
	}
	return time.Duration(span), nil
}

func (s SignInSettings) provider() (_ *auth.Provider, err error) {
	if !safeIssuer(s.Issuer) {
		return nil, errors.New("TWOKEY_OIDC_ISSUER must be the issuer's https URL, without /.well-known/…, a user or a query; http will do only on loopback")
	}
	if s.ClientID == "" {
		return nil, errors.New("TWOKEY_OIDC_ISSUER needs TWOKEY_OIDC_CLIENT_ID too")
	}
	config := auth.ProviderConfig{
		Issuer: s.Issuer, ClientID: s.ClientID, ClientSecret: s.ClientSecret,
		Scopes: strings.Fields(strings.ReplaceAll(s.Scopes, ",", " ")), GroupsClaim: s.GroupsClaim,
	}
	separates := func(r rune) bool { return r == ',' || r == '\n' }
	if config.Roles, err = auth.ParseRoleMapping(strings.FieldsFunc(s.Roles, separates)); err != nil {
		return nil, fmt.Errorf("TWOKEY_OIDC_ROLES: %w", err)
	}
	if config.Groups, err = auth.ParseGroupMapping(strings.FieldsFunc(s.Groups, separates)); err != nil {
		return nil, fmt.Errorf("TWOKEY_OIDC_GROUPS: %w", err)
	}
	return auth.NewProvider(config), nil
}

func safeIssuer(text string) bool {
	issuer, err := url.Parse(text)
	if err != nil || issuer.Host == "" || issuer.User != nil || strings.ContainsAny(text, "?#") || strings.Contains(issuer.Path, "/.well-known/") {
		return false
	}
	local := issuer.Hostname() == "localhost" || net.ParseIP(issuer.Hostname()).IsLoopback()
	return issuer.Scheme == "https" || (issuer.Scheme == "http" && local)
}
