package policy

import (
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/idna"
)

// Host is one entry of the web allowlist.
type Host struct {
	// Name is a name or an IP address in its one spelling. A leading "*." stands for one label or more.
	Name string `json:"name"`
	// Port is zero for the scheme's own.
	Port uint16 `json:"port,omitzero"`
}

var schemePorts = map[string]uint16{"http": 80, "https": 443}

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

func loadHost(f field) Host {
	text, present := f.scalar()
	rest, wild := strings.CutPrefix(text, "*.")
	if address, err := netip.ParseAddr(rest); err == nil && address.Is6() {
		rest = "[" + rest + "]"
	}
	written := &url.URL{Host: rest}
	name, validName := hostName(written.Hostname())
	port, validPort := portOf(written, 0)
	_, notAddress := netip.ParseAddr(name)
	if present && (!validName || !validPort || wild && notAddress == nil) {
		f.fail("must be a host such as example.com, \"*.example.com\" or 10.1.2.3:8080, with no scheme or path, not %q", text)
	}
	if wild {
		name = "*." + name
	}
	return Host{Name: name, Port: port}
}

var (
	// Browsers allow underscores and free use of hyphens, and real hosts have both.
	hostProfile     = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))
	hostNamePattern = regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)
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
	return name, err == nil && len(name) <= longestHostName && hostNamePattern.MatchString(name) && !numericEnding.MatchString(name)
}

func portOf(address *url.URL, fallback uint16) (uint16, bool) {
	if address.Port() == "" {
		return fallback, true
	}
	port, err := strconv.ParseUint(address.Port(), 10, 16)
	return uint16(port), err == nil && port > 0
}
