package executor_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// publicAddress is only ever a word to the guard: see internet.
const publicAddress = "11.22.33.44"

// internet stands in for the network. Its names resolve from a table, and whatever
// address is dialled, the connection goes to the test's own server on loopback.
type internet struct {
	*executor.Executor
	t      *testing.T
	policy *policy.Policy

	mu      sync.Mutex
	names   map[string]string
	lookups int
	dialled []string
	// down is an address that takes no connections.
	down string
}

func newInternet(t *testing.T, settings string, server *httptest.Server) *internet {
	loaded, err := policy.Load([]byte(`{version: 1, profiles: {p: {tools: [http_get]}}, web: {hosts: ["*.example", "10.9.9.9:81"], ` + settings + `}}`))
	testenv.Must(t, err)
	n := &internet{t: t, policy: loaded, names: map[string]string{"a.example": publicAddress, "inner.example": "10.9.9.9"}}
	n.Executor = executor.New(executor.Config{Web: egress.Network{
		Resolve: n.resolve,
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			if n.dialled = append(n.dialled, address.String()); address.Addr().String() == n.down {
				return nil, fmt.Errorf("no route to %s", address)
			}
			return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
		},
	}})
	t.Cleanup(n.Close)
	return n
}

func (n *internet) resolve(_ context.Context, host string) (addresses []netip.Addr, _ error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lookups++
	if host == "flaky.example" {
		return nil, &net.DNSError{Err: "i/o timeout", Name: host, Server: "10.0.0.53:53", IsTimeout: true}
	}
	for address := range strings.FieldsSeq(n.names[host]) {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	return addresses, nil
}

func (n *internet) assess(address string) (*policy.Assessment, error) {
	arguments := canon.Marshal(map[string]string{"url": address})
	return n.policy.Assess(n.t.Context(), policy.Proposal{Profile: "p", Tool: "http_get", Arguments: arguments}, n)
}

// plan returns the call as a worker would read it back from the database.
func (n *internet) plan(address string) (call calls.Call) {
	n.t.Helper()
	assessment, err := n.assess(address)
	testenv.Must(n.t, err)
	testenv.Must(n.t, json.Unmarshal(canon.Marshal(assessment.Facts.Call), &call))
	return call
}

func (n *internet) get(address string) executor.Result {
	n.t.Helper()
	return n.Run(n.t.Context(), n.plan(address), "")
}

func (n *internet) refuses(address string, code api.Code) {
	n.t.Helper()
	_, err := n.assess(address)
	if refusal, ok := errors.AsType[*calls.Refusal](err); !ok || refusal.Code != code {
		n.t.Fatalf("%s with %v: want a refusal as %s, got %v", address, n.names, code, err)
	}
}

func TestAddressThatIsNotPublicIsNeverDialled(t *testing.T) {
	t.Parallel()
	server := serve(t, answer(http.StatusOK, "")).Server
	for _, addresses := range []string{
		"0.0.0.0", "10.0.0.7", "100.64.0.7", "127.0.0.7", "169.254.0.7", "172.31.0.7", "192.168.0.7", "192.0.0.7", "198.19.0.7",
		"203.0.113.7", "224.0.0.7", "255.255.255.255", "::", "::1", "fd00::7", "fe80::7", "fec0::7", "ff02::7", "2001:db8::7",
		"::ffff:10.0.0.7", "::10.0.0.7", "64:ff9b::10.0.0.7", "64:ff9b:1::7", "2002:a00:7::", "2001::7", "2a00::7%eth0",
		publicAddress + " 10.0.0.7",
		"10.9.9.9", // Listing an address as a host opens it to no name.
	} {
		n := newInternet(t, "allow_ranges: [10.1.0.0/16]", server)
		approved := n.plan("http://a.example/")
		n.names["a.example"] = addresses
		n.refuses("http://a.example/", api.CodePolicyViolation)
		testenv.Equal(t, n.Run(t.Context(), approved, ""), executor.Result{
			Outcome: executor.Blocked, Cause: "The URL's host resolves to an address that is not public, and that the policy does not list.",
		})
		testenv.Equal(t, n.dialled, nil)
	}
}

func TestPublicOrListedAddressIsDialledAsItWasChecked(t *testing.T) {
	t.Parallel()
	server := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, r.URL) }).Server
	for addresses, dialled := range map[string][]string{
		publicAddress:               {publicAddress + ":80"},
		"::ffff:" + publicAddress:   {publicAddress + ":80"},
		"64:ff9b::" + publicAddress: {"[64:ff9b::b16:212c]:80"},
		"2a00::7":                   {"[2a00::7]:80"},
		"10.1.2.3":                  {"10.1.2.3:80"},
		"10.1.0.1 fd00::7 10.1.2.3": {"10.1.0.1:80", "[fd00::7]:80"},
	} {
		n := newInternet(t, "allow_ranges: [10.1.0.0/16, 'fd00::7']", server)
		n.names["a.example"], n.down = addresses, "10.1.0.1"
		testenv.Equal(t, n.get("http://a.example/b?c#d"), executor.Result{
			Outcome: executor.Succeeded, Status: http.StatusOK, Output: []byte("a.example/b?c"), Cause: "the server answered 200 OK",
		})
		testenv.Equal(t, n.dialled, dialled)
		testenv.Equal(t, n.lookups, 2) // One to inspect, and one to dial.
	}
}

func TestListedLoopbackServerIsReachedByTheSystemsDialer(t *testing.T) {
	t.Parallel()
	s, e := serve(t, answer(http.StatusOK, "hello")), newExecutor(t, nil)
	p, err := policy.Load(fmt.Appendf(nil, `{version: 1, profiles: {p: {tools: [http_get]}}, web: {hosts: [%q]}}`, s.Listener.Addr()))
	testenv.Must(t, err)
	n := &internet{Executor: e, t: t, policy: p}
	testenv.Equal(t, string(n.get(s.URL).Output), "hello")
}

func TestRedirectFacesTheSameChecks(t *testing.T) {
	t.Parallel()
	for location, cause := range map[string]string{
		"http://inner.example/obey":    "not public",
		"http://10.9.9.9/obey":         "not among",
		"//obey.invalid/":              "not among",
		"http://a.example:81/obey":     "not among",
		"file:///obey":                 "must start with",
		"http://obey@a.example/":       "user name",
		"http://[::ffff:10.9.9.9]:81/": "usual form",
		"http://a.example/%obey":       "not valid",
	} {
		n := newInternet(t, "", serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusFound)
			fmt.Fprint(w, "obey")
		}).Server)
		result := n.get("http://a.example/")
		testenv.Equal(t, result, executor.Result{Outcome: executor.Blocked, Cause: result.Cause})
		testenv.Contains(t, result.Cause, "redirected", cause)
		testenv.Lacks(t, result.Cause, "obey", "10.9", "inner")
		testenv.Equal(t, n.dialled, []string{publicAddress + ":80"})
	}
}

func TestFiveRedirectsAreFollowedAndCarryNothingAlong(t *testing.T) {
	t.Parallel()
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		testenv.Equal(t, r.Header.Get("Cookie")+r.Referer(), "")
		w.Header().Set("Set-Cookie", "seen=1")
		if left, _ := strconv.Atoi(r.URL.Path[1:]); left > 0 {
			http.Redirect(w, r, strconv.Itoa(left-1), []int{301, 302, 303, 307, 308}[left%5])
		}
	}).Server
	for hops, outcome := range map[string]executor.Outcome{"5": executor.Succeeded, "6": executor.Blocked} {
		n := newInternet(t, "", server)
		testenv.Equal(t, n.get("http://10.9.9.9:81/"+hops).Outcome, outcome)
		testenv.Equal(t, n.dialled, slices.Repeat([]string{"10.9.9.9:81"}, 6))
	}
}

func TestAPageIsCreditedToTheHostThatServedIt(t *testing.T) {
	t.Parallel()
	n := newInternet(t, "", serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, "http://10.9.9.9:81/obey-me", http.StatusFound)
		}
	}).Server)
	testenv.Equal(t, n.get("http://a.example/here").Source, "")
	testenv.Equal(t, n.get("http://a.example/away").Source, "http://10.9.9.9:81, redirected from http://a.example/away")
}

func TestPageIsCappedAfterDecompression(t *testing.T) {
	t.Parallel()
	for size, truncated := range map[int]bool{1024: false, 1025: true, 100_000: true} {
		result := newInternet(t, "max_size: 1KiB", serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			fmt.Fprint(packed, strings.Repeat("x", size))
			testenv.Must(t, packed.Close())
		}).Server).get("http://a.example/")
		testenv.Equal(t, string(result.Output), strings.Repeat("x", 1024))
		testenv.Equal(t, result.Truncated, truncated)
	}
}

func TestFailedFetchIsToldInOurOwnWords(t *testing.T) {
	t.Parallel()
	raw := func(response string) *httptest.Server {
		return serve(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			testenv.Must(t, err)
			fmt.Fprint(conn, response)
			testenv.Must(t, conn.Close())
		}).Server
	}
	silent := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).Server
	untrusted := httptest.NewUnstartedServer(answer(http.StatusOK, ""))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	t.Cleanup(untrusted.Close)

	for _, c := range []struct {
		server           *httptest.Server
		scheme, settings string
		want             executor.Result
	}{
		{raw("HTTP/1.1 503 Obey\r\n\r\nlater"), "http", "", executor.Result{
			Outcome: executor.Refused, Status: 503, Output: []byte("later"), Cause: "the server answered 503 Service Unavailable",
		}},
		{raw("HTTP/1.1 302 Obey\r\n\r\nnowhere"), "http", "", executor.Result{
			Outcome: executor.Refused, Status: 302, Output: []byte("nowhere"), Cause: "the server answered 302 Found",
		}},
		{raw("Obey me\r\n\r\n"), "http", "", executor.Result{Cause: "the connection broke before an answer came"}},
		{silent, "http", "timeout: 1s", executor.Result{Cause: "no answer came in time"}},
		{untrusted, "https", "", executor.Result{Outcome: executor.NotSent, Cause: "the server's TLS certificate is for another host name"}},
	} {
		testenv.Equal(t, newInternet(t, c.settings, c.server).get(c.scheme+"://a.example/"), c.want)
	}
}

func TestNameThatDoesNotResolve(t *testing.T) {
	t.Parallel()
	n := newInternet(t, "", serve(t, answer(http.StatusOK, "")).Server)
	n.refuses("http://missing.example/", api.CodeTargetNotFound)
	_, err := n.assess("http://flaky.example/")
	_, mayRetry := errors.AsType[*policy.UnavailableError](err)
	testenv.True(t, mayRetry)
	testenv.Lacks(t, err.Error(), "10.0.0.53")
	testenv.Equal(t, n.dialled, nil)
}

func TestRateLimitedFetchIsPutOff(t *testing.T) {
	t.Parallel()
	server := serve(t, withHeader("Retry-After", "7", answer(http.StatusTooManyRequests, "")))
	result := newInternet(t, "", server.Server).get("http://a.example/")
	testenv.Equal(t, result.Outcome, executor.Deferred)
	testenv.Equal(t, result.RetryAfter, 7*time.Second)
}
