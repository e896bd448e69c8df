package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"
)

const (
	maxRedirects = 5
	// fallbackTimeout is how long one address is tried while others wait their turn.
	fallbackTimeout = 3 * time.Second
)

var redirects = []int{
	http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
}

// BlockedError is a guard's refusal. It names no address, and quotes nothing that a server chose.
type BlockedError string

func (e BlockedError) Error() string { return string(e) }

const errNotPublic = BlockedError("The URL's host resolves to an address that is not public, and that the policy does not list.")

// Network is how a guard reaches the world. A nil function means the system's.
type Network struct {
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// Guard fetches URLs that an agent chose. It uses no proxy and no cookies, and keeps no connection.
type Guard struct {
	Network Network
	// Admit returns the URL to request, or refuses without quoting it. An IP address that it admits as a host may be dialled.
	Admit func(address string) (*url.URL, error)
	// AllowRanges holds the addresses that a name may resolve to although they are not public.
	AllowRanges []netip.Prefix
	// MaxBytes caps the body, after decompression.
	MaxBytes int64
}

// Check reports what would stop Get from connecting now, and connects to nothing.
func (g Guard) Check(ctx context.Context, address string) error {
	admitted, err := g.Admit(address)
	if err != nil {
		return BlockedError(err.Error())
	}
	_, err = g.resolve(ctx, admitted.Hostname())
	return err
}

// Get fetches a URL, and holds each redirect to the same checks as the first request.
func (g Guard) Get(ctx context.Context, address string) (Answer, error) {
	transport := &http.Transport{
		// The transport's own context for a dial outlives the request.
		DialContext:            func(_ context.Context, _, hostPort string) (net.Conn, error) { return g.dial(ctx, hostPort) },
		DisableKeepAlives:      true,
		TLSHandshakeTimeout:    connectTimeout,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	for hop := range maxRedirects + 1 {
		answer, next, err := g.request(ctx, transport, address)
		if blocked, ok := errors.AsType[BlockedError](err); ok && hop > 0 {
			return Answer{}, "The server redirected to a URL that is refused. " + blocked
		}
		if next == "" {
			return answer, err
		}
		address = next
	}
	return Answer{}, BlockedError(fmt.Sprintf("The server redirected more than %d times.", maxRedirects))
}

// request makes one request. It returns the URL that the answer redirects to, if any.
func (g Guard) request(ctx context.Context, transport *http.Transport, address string) (answer Answer, next string, err error) {
	admitted, err := g.Admit(address)
	if err != nil {
		return Answer{}, "", BlockedError(err.Error())
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, admitted.String(), nil)
	if err != nil {
		return Answer{}, "", ErrNotSent
	}
	request.Header.Set("User-Agent", "twokey")
	answer, err = send(transport, request, g.MaxBytes)
	answer.Origin = admitted.Scheme + "://" + admitted.Host
	if !slices.Contains(redirects, answer.Status) {
		return answer, "", err
	}
	next = answer.Header.Get("Location")
	// One that cannot be parsed stays as it is, for Admit to refuse.
	if absolute, err := admitted.Parse(next); err == nil && next != "" {
		next = absolute.String()
	}
	return answer, next, nil
}

// dial connects to an address that it has just checked, so a name cannot change its meaning in between.
func (g Guard) dial(ctx context.Context, hostPort string) (conn net.Conn, err error) {
	host, service, err := net.SplitHostPort(hostPort)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, err
	}
	addresses, err := g.resolve(ctx, host)
	for i, address := range addresses {
		patience := connectTimeout
		if i < len(addresses)-1 {
			patience = fallbackTimeout
		}
		bounded, cancel := context.WithTimeout(ctx, patience)
		conn, err = g.Network.dial(bounded, netip.AddrPortFrom(address, uint16(port)))
		cancel()
		if err == nil {
			break
		}
	}
	return conn, err
}

// resolve returns the host's addresses, if every one of them may be reached.
func (g Guard) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if literal, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{literal}, nil
	}
	found, err := g.Network.resolve(ctx, host)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, &net.DNSError{Err: "no addresses", Name: host, IsNotFound: true}
	}
	addresses := make([]netip.Addr, len(found))
	for i, address := range found {
		if addresses[i] = address.Unmap(); !isPublic(addresses[i]) && !within(g.AllowRanges, addresses[i]) {
			return nil, errNotPublic
		}
	}
	return addresses, nil
}

func (n Network) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if n.Resolve != nil {
		return n.Resolve(ctx, host)
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (n Network) dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	if n.Dial != nil {
		return n.Dial(ctx, address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

var (
	// All of IPv6 outside this range is local, multicast or unassigned.
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	// An address in this range reaches the IPv4 address in its last four bytes.
	nat64 = netip.MustParsePrefix("64:ff9b::/96")

	notPublic = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),        // this host
		netip.MustParsePrefix("10.0.0.0/8"),       // private
		netip.MustParsePrefix("100.64.0.0/10"),    // carrier-grade NAT
		netip.MustParsePrefix("127.0.0.0/8"),      // loopback
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's host services
		netip.MustParsePrefix("169.254.0.0/16"),   // link-local
		netip.MustParsePrefix("172.16.0.0/12"),    // private
		netip.MustParsePrefix("192.0.0.0/24"),     // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),     // documentation
		netip.MustParsePrefix("192.88.99.0/24"),   // 6to4 relays
		netip.MustParsePrefix("192.168.0.0/16"),   // private
		netip.MustParsePrefix("198.18.0.0/15"),    // benchmarks
		netip.MustParsePrefix("198.51.100.0/24"),  // documentation
		netip.MustParsePrefix("203.0.113.0/24"),   // documentation
		netip.MustParsePrefix("224.0.0.0/4"),      // multicast
		netip.MustParsePrefix("240.0.0.0/4"),      // reserved, and broadcast
		netip.MustParsePrefix("2001::/23"),        // protocol assignments, Teredo among them
		netip.MustParsePrefix("2001:db8::/32"),    // documentation
		netip.MustParsePrefix("2002::/16"),        // 6to4
		netip.MustParsePrefix("3fff::/20"),        // documentation
	}
)

// isPublic takes an unmapped address. No range contains one with a zone, so that is never public.
func isPublic(address netip.Addr) bool {
	if nat64.Contains(address) {
		address = netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return (address.Is4() || globalIPv6.Contains(address)) && !within(notPublic, address)
}

func within(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Contains(address) })
}
