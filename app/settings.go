// Package app reads the settings, wires the parts together, and starts and stops them.
package app

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/dispatch"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/policy"
)

// Settings is everything that an operator can set. Each is a flag and a variable.
type Settings struct {
	Config, Listen, BaseURL, DataDir string
	DatabaseURL, RedisURL, Secret    string
	TrustedProxies                   []string
	// WorkerListen is where a worker answers health probes, or empty.
	WorkerListen string
	// MetricsListen is where a server or a worker answers /metrics, or empty.
	MetricsListen       string
	LogFormat, LogLevel string
	// TLSCert, TLSKey and RedisCA name PEM files.
	TLSCert, TLSKey, RedisCA string
	// Retention is how long finished actions keep their payloads, or empty for ever.
	Retention string
	// PolicyApproval is "required" if a server's policy file is only a proposal.
	PolicyApproval string
	// MCPWait is how long an MCP call waits before it answers that its action is pending.
	MCPWait  time.Duration
	MCPOAuth MCPOAuthSettings
	SignIn   SignInSettings
	Slack    SlackSettings
	Limits   LimitSettings
}

// Flags returns the flags that fill in the settings.
func (s *Settings) Flags() []cli.Flag {
	text := textFlags("")
	return slices.Concat(s.SignIn.flags(), s.MCPOAuth.flags(), s.Slack.flags(), s.Limits.flags(), []cli.Flag{
		text("config", "twokey.yaml", "the policy `file`", &s.Config),
		text("policy-approval", "optional", "`optional` or required; with required, a changed policy file is only a proposal", &s.PolicyApproval),
		text("listen", "127.0.0.1:8080", "the server's `address`", &s.Listen),
		text("base-url", "", "the `URL` at which people reach the server (default: from the listen address)", &s.BaseURL),
		text("data-dir", "twokey-data", "the `folder` of the embedded database, its secret and the workspaces", &s.DataDir),
		text("database-url", "", "a PostgreSQL `URL` (default: the embedded database)", &s.DatabaseURL),
		text("redis-url", "", "a Redis `URL`; with one, workers run apart from the server", &s.RedisURL),
		text("secret", "", "the deployment's `secret`, of 32 characters or more; required with PostgreSQL", &s.Secret),
		text("worker-listen", "", "an `address` at which a worker answers /healthz and /readyz", &s.WorkerListen),
		text("metrics-listen", "", "an `address` of its own for Prometheus metrics (default: none are served)", &s.MetricsListen),
		text("log-format", "text", "the log's `format`: text or json", &s.LogFormat),
		text("log-level", "info", "the lowest `level` that is logged: debug, info, warn or error", &s.LogLevel),
		text("tls-cert", "", "a PEM `file` with the certificate chain; with one, the server speaks HTTPS", &s.TLSCert),
		text("tls-key", "", "a PEM `file` with the certificate's private key", &s.TLSKey),
		text("redis-ca", "", "a PEM `file` with the authorities to trust for a rediss:// URL (default: the system's)", &s.RedisCA),
		text("retention", "", "the `age`, such as 90d, at which workers erase the payloads of finished actions (default: never)", &s.Retention),
		&cli.DurationFlag{
			Name: "mcp-wait", Value: serve.DefaultMCPWait, Usage: "the `time` that an MCP call waits for its result; keep it under the clients' time-out",
			Sources: variable("mcp-wait"), Destination: &s.MCPWait,
		},
		&cli.StringSliceFlag{
			Name: "trusted-proxies", Usage: "the `addresses` or ranges of proxies whose X-Forwarded-For is believed",
			Sources: variable("trusted-proxies"), Destination: &s.TrustedProxies, Config: cli.StringConfig{TrimSpace: true},
		},
	})
}

// textFlags returns a maker of the flags of one category in the help.
func textFlags(category string) func(name, fallback, usage string, into *string) cli.Flag {
	return func(name, fallback, usage string, into *string) cli.Flag {
		return &cli.StringFlag{
			Name: name, Category: category, Value: fallback, Usage: usage, Sources: variable(name),
			Destination: into, Config: cli.StringConfig{TrimSpace: true}, HideDefault: fallback == "",
		}
	}
}

// variable names a flag's environment variable. Set to nothing, as compose files often do, it counts as unset.
func variable(flag string) cli.ValueSourceChain {
	name := "TWOKEY_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
	if value, set := os.LookupEnv(name); set && value == "" {
		return cli.ValueSourceChain{}
	}
	return cli.EnvVars(name)
}

// Origin returns the base URL without a trailing slash, or else makes one from the listen address.
func (s Settings) Origin() (string, error) {
	if s.BaseURL != "" {
		base, err := url.Parse(strings.TrimRight(s.BaseURL, "/"))
		if err != nil || base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") ||
			base.String() != base.Scheme+"://"+base.Host {
			return "", errors.New("TWOKEY_BASE_URL must be a scheme and a host with no path, such as https://twokey.example.com")
		}
		if s.TLSCert != "" && base.Scheme != "https" {
			return "", errors.New("TWOKEY_BASE_URL must start with https://, since TWOKEY_TLS_CERT is set")
		}
		return strings.ToLower(base.String()), nil
	}
	host, port, err := net.SplitHostPort(s.Listen)
	if err != nil {
		return "", fmt.Errorf("TWOKEY_LISTEN must be a host and a port, such as 127.0.0.1:8080, not %q", s.Listen)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "localhost"
	}
	if s.TLSCert != "" {
		return "https://" + net.JoinHostPort(host, port), nil
	}
	return "http://" + net.JoinHostPort(host, port), nil
}

func (s Settings) check() error {
	switch {
	case s.MCPWait < 0:
		return errors.New("TWOKEY_MCP_WAIT must be a length of time, such as 50s")
	case !slices.Contains([]string{"", "optional", "required"}, strings.ToLower(s.PolicyApproval)):
		return fmt.Errorf("TWOKEY_POLICY_APPROVAL must be optional or required, not %q", s.PolicyApproval)
	case s.RedisURL != "" && s.DatabaseURL == "":
		return errors.New("TWOKEY_REDIS_URL needs TWOKEY_DATABASE_URL too: separate workers cannot share the embedded database")
	case s.DatabaseURL != "" && s.Secret == "":
		return errors.New("TWOKEY_SECRET is required with PostgreSQL; make one with `openssl rand -hex 32` and give it to every process")
	case cutShort(s.DatabaseURL), cutShort(s.RedisURL):
		return errPasswordCutShort
	}
	_, err := s.logHandler()
	return cmp.Or(err, s.Slack.check())
}

func (s Settings) policyNeedsApproval() bool { return strings.EqualFold(s.PolicyApproval, "required") }

var errPasswordCutShort = errors.New("the password in TWOKEY_DATABASE_URL or TWOKEY_REDIS_URL must have / written as %2F, and # as %23")

// cutShort reports whether part of a URL's password would be taken for a host or a path, which errors quote.
func cutShort(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Host != "" && strings.Contains(parsed.EscapedPath()+parsed.Fragment, "@")
}

// retention has no unit for minutes: erasing cannot be undone, and someone will write 6m for six months.
func (s Settings) retention() (time.Duration, error) {
	if s.Retention == "" {
		return 0, nil
	}
	last := len(s.Retention) - 1
	unit := map[byte]time.Duration{'d': 24 * time.Hour, 'h': time.Hour, 's': time.Second}[s.Retention[last]]
	count, err := strconv.ParseUint(s.Retention[:last], 10, 16)
	if err != nil || count == 0 || unit == 0 {
		return 0, fmt.Errorf("TWOKEY_RETENTION must be 1 to 65535 days, hours or seconds, such as 90d or 12h, not %q; unset it to keep everything", s.Retention)
	}
	return time.Duration(count) * unit, nil
}

// highestLimit keeps a limit's arithmetic from overflowing.
const highestLimit = 1_000_000_000

// LimitSettings holds the limits that an operator can move. Zero is the default.
type LimitSettings struct {
	serve.Limits
	OpenActions, WorkerSlots int
}

func (s *LimitSettings) flags() []cli.Flag {
	limit := func(name string, fallback, least int, usage string, into *int) cli.Flag {
		return &cli.IntFlag{
			Name: name, Category: "Limits", Value: fallback, Usage: usage, Sources: variable(name), Destination: into,
			Validator: func(value int) error {
				if value < least || value > highestLimit {
					return fmt.Errorf("it must be from %d to %d", least, highestLimit)
				}
				return nil
			},
		}
	}
	usual := serve.DefaultLimits()
	return []cli.Flag{
		limit("max-open-actions", approvals.DefaultMaxOpen, 1, "the `number` of actions that one agent may have open", &s.OpenActions),
		limit("max-rate", usual.Rate, 1, "the `number` of requests of each kind that one caller may make in a second", &s.Rate),
		limit("max-waiters", usual.Waiters, 2, "the `number` of long polls and MCP calls that may wait; one caller gets half", &s.Waiters),
		limit("max-sockets", usual.Sockets, 1, "the `number` of live console pages", &s.Sockets),
		limit("max-bodies-mib", usual.BodyMiB, 2, "the `MiB` of large request bodies held at once; one caller gets half", &s.BodyMiB),
		limit("worker-slots", dispatch.DefaultSlots, 8, "the `number` of actions that a worker works on at once", &s.WorkerSlots),
	}
}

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
		return nil, errors.New("TWOKEY_OIDC_ISSUER " + issuerRule)
	}
	if s.ClientID == "" {
		return nil, errors.New("TWOKEY_OIDC_ISSUER needs TWOKEY_OIDC_CLIENT_ID too")
	}
	config := auth.ProviderConfig{
		Issuer: s.Issuer, ClientID: s.ClientID, ClientSecret: s.ClientSecret,
		Scopes: scopesIn(s.Scopes), GroupsClaim: s.GroupsClaim,
	}
	if config.Roles, err = auth.ParseRoleMapping(pairsIn(s.Roles)); err != nil {
		return nil, fmt.Errorf("TWOKEY_OIDC_ROLES: %w", err)
	}
	if config.Groups, err = auth.ParseGroupMapping(pairsIn(s.Groups)); err != nil {
		return nil, fmt.Errorf("TWOKEY_OIDC_GROUPS: %w", err)
	}
	return auth.NewProvider(config), nil
}

func scopesIn(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

func pairsIn(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\n' })
}

const issuerRule = "must be the issuer's https URL, without /.well-known/…, a user or a query; http will do only on loopback"

func safeIssuer(text string) bool {
	issuer, err := url.Parse(text)
	if err != nil || issuer.Host == "" || issuer.User != nil || strings.ContainsAny(text, "?#") || strings.Contains(issuer.Path, "/.well-known/") {
		return false
	}
	local := issuer.Hostname() == "localhost" || net.ParseIP(issuer.Hostname()).IsLoopback()
	return issuer.Scheme == "https" || (issuer.Scheme == "http" && local)
}

// Logger returns the log of a program, which goes to standard error. Under settings that Open will refuse, it is plain text.
func (s Settings) Logger() *slog.Logger {
	handler, err := s.logHandler()
	if err != nil {
		handler = slog.NewTextHandler(os.Stderr, nil)
	}
	return slog.New(handler)
}

func (s Settings) logHandler() (slog.Handler, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(cmp.Or(s.LogLevel, "info"))) != nil {
		return nil, fmt.Errorf("TWOKEY_LOG_LEVEL must be debug, info, warn or error, not %q", s.LogLevel)
	}
	options := &slog.HandlerOptions{Level: level}
	switch strings.ToLower(s.LogFormat) {
	case "", "text":
		return slog.NewTextHandler(os.Stderr, options), nil
	case "json":
		return slog.NewJSONHandler(os.Stderr, options), nil
	}
	return nil, fmt.Errorf("TWOKEY_LOG_FORMAT must be text or json, not %q", s.LogFormat)
}
