package policy

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/twokey/twokey/api"
)

// Admit returns a URL in its one spelling, if the allowlist covers it. Its error is
// a *Refusal that quotes nothing of the URL, which a remote server may have chosen.
func (f Fetch) Admit(written string) (*url.URL, error) {
	written, _, _ = strings.Cut(written, "#")
	parsed, err := url.Parse(written)
	switch {
	case err != nil:
		return nil, refuse(api.CodePolicyViolation, "The URL is not valid.")
	case schemePorts[parsed.Scheme] == 0 || parsed.Host == "":
		return nil, refuse(api.CodePolicyViolation, "The URL must start with http:// or https:// and a host.")
	case parsed.User != nil:
		return nil, refuse(api.CodePolicyViolation, "The URL must not hold a user name or password.")
	}
	name, validName := hostName(parsed.Hostname())
	port, validPort := portOf(parsed, schemePorts[parsed.Scheme])
	switch {
	case !validName || !validPort:
		return nil, refuse(api.CodePolicyViolation, "The URL's host must be a name or an IP address in its usual form, with a valid port if any.")
	case !slices.ContainsFunc(f.Hosts, func(h Host) bool { return h.covers(parsed.Scheme, name, port) }):
		return nil, refuse(api.CodePolicyViolation, "The URL's host, or its port, is not among those that the policy lists.")
	}

	authority := strings.TrimSuffix(Host{Name: name, Port: port}.String(), fmt.Sprintf(":%d", schemePorts[parsed.Scheme]))
	address := &url.URL{Scheme: parsed.Scheme, Host: authority, RawQuery: respell(parsed.RawQuery)}
	address.RawPath = respell(cmp.Or(parsed.RawPath, parsed.EscapedPath(), "/"))
	if address.Path, err = url.PathUnescape(address.RawPath); err != nil {
		return nil, refuse(api.CodePolicyViolation, "The URL is not valid.")
	}
	// Resolving removes the . and .. segments.
	return address.ResolveReference(address), nil
}

// respell escapes what must be escaped in a path or a query, and unescapes what never needs it (RFC 3986, 6.2.2).
func respell(text string) string {
	var spelt strings.Builder
	for i := 0; i < len(text); i++ {
		c, escaped := text[i], false
		if c == '%' && i+2 < len(text) {
			if n, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, escaped, i = byte(n), true, i+2
			}
		}
		if isAlnum(c) || strings.IndexByte("-._~", c) >= 0 || !escaped && strings.IndexByte("!$&'()*+,;=:@/?[]", c) >= 0 {
			spelt.WriteByte(c)
		} else {
			fmt.Fprintf(&spelt, "%%%02X", c)
		}
	}
	return spelt.String()
}
