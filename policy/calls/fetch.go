package calls

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/idna"
)

// Fetch is a call of http_get.
type Fetch struct {
	URL string `json:"url"`
	// Hosts is where the URL, and every redirect, may lead.
	Hosts []Host `json:"hosts"`
	// AllowRanges holds the addresses that a name may resolve to although they are not public.
	AllowRanges []netip.Prefix `json:"allow_ranges,omitzero"`
	MaxBytes    int64          `json:"max_bytes"`
}

// Admit returns a URL in its one spelling, if the allowlist covers it. Its error is
// a *Refusal that quotes nothing of the URL, which a remote server may have chosen.
func (f Fetch) Admit(written string) (*url.URL, error) {
	written, _, _ = strings.Cut(written, "#")
	parsed, err := url.Parse(written)
	switch {
	case err != nil:
		return nil, Violationf("The URL is not valid.")
	case schemePorts[parsed.Scheme] == 0 || parsed.Host == "":
		return nil, Violationf("The URL must start with http:// or https:// and a host.")
	case parsed.User != nil:
		return nil, Violationf("The URL must not hold a user name or password.")
	}
	name, validName := hostName(parsed.Hostname())
	port, validPort := portOf(parsed, schemePorts[parsed.Scheme])
	switch {
	case !validName || !validPort:
		return nil, Violationf("The URL's host must be a name or an IP address in its usual form, with a valid port if any.")
	case !slices.ContainsFunc(f.Hosts, func(h Host) bool { return h.covers(parsed.Scheme, name, port) }):
		return nil, Violationf("The URL's host, or its port, is not among those that the policy lists.")
	}

	authority := strings.TrimSuffix(Host{Name: name, Port: port}.String(), fmt.Sprintf(":%d", schemePorts[parsed.Scheme]))
	address := &url.URL{Scheme: parsed.Scheme, Host: authority, RawQuery: respell(parsed.RawQuery)}
	address.RawPath = respell(cmp.Or(parsed.RawPath, parsed.EscapedPath(), "/"))
	if address.Path, err = url.PathUnescape(address.RawPath); err != nil {
		return nil, Violationf("The URL is not valid.")
	}
	// Resolving removes the . and .. segments.
	return address.ResolveReference(address), nil
}

const unreserved = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~"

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
		if strings.IndexByte(unreserved, c) >= 0 || !escaped && strings.IndexByte("!$&'()*+,;=:@/?[]", c) >= 0 {
			spelt.WriteByte(c)
		} else {
			fmt.Fprintf(&spelt, "%%%02X", c)
		}
	}
	return spelt.String()
}

// Host is one entry of the web allowlist.
type Host struct {
	// Name is a name or an IP address in its one spelling. A leading "*." stands for one label or more.
	Name string `json:"name"`
	// Port is zero for the scheme's own.
	Port uint16 `json:"port,omitzero"`
}

func (h Host) covers(scheme, name string, port uint16) bool {
	suffix, wild := strings.CutPrefix(h.Name, "*")
	return (name == h.Name || wild && strings.HasSuffix(name, suffix)) && (port == h.Port || h.Port == 0 && port == schemePorts[scheme])
}

func (h Host) String() string {
	if h.Port == 0 {
		return h.Name
	}
	return net.JoinHostPort(h.Name, strconv.Itoa(int(h.Port)))
}

var schemePorts = map[string]uint16{"http": 80, "https": 443}

// ParseHost reads an entry of the allowlist, and reports whether it is valid.
func ParseHost(text string) (Host, bool) {
	rest, wild := strings.CutPrefix(text, "*.")
	if address, err := netip.ParseAddr(rest); err == nil && address.Is6() {
		rest = "[" + rest + "]"
	}
	written := &url.URL{Host: rest}
	name, validName := hostName(written.Hostname())
	port, validPort := portOf(written, 0)
	_, notAddress := netip.ParseAddr(name)
	if wild {
		name = "*." + name
	}
	return Host{Name: name, Port: port}, validName && validPort && (!wild || notAddress != nil)
}

var (
	// Browsers allow underscores and free use of hyphens, and real hosts have both.
	hostProfile     = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	hostNamePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`) })
	// Resolvers read a name that ends in a number, such as 127.1 or 0x7f000001, as an address.
	numericEnding = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)
)

const longestHostName = 253

// hostName returns the one spelling of a name or an IP address, and whether it has one.
func hostName(written string) (string, bool) {
	if address, err := netip.ParseAddr(written); err == nil {
		return address.String(), address.Zone() == "" && !address.Is4In6()
	}
	name, err := hostProfile.ToASCII(written)
	name = strings.TrimSuffix(name, ".")
	return name, err == nil && len(name) <= longestHostName && hostNamePattern().MatchString(name) && !numericEnding.MatchString(name)
}

func portOf(address *url.URL, fallback uint16) (uint16, bool) {
	if address.Port() == "" {
		return fallback, true
	}
	port, err := strconv.ParseUint(address.Port(), 10, 16)
	return uint16(port), err == nil && port > 0
}
