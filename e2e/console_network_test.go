package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/internal/testenv"
)

// network is a proxy between a browser and a server. It can be slowed or held up, and notes every decision sent.
type network struct {
	URL string
	// lag returns how long the next request, answer or message from the socket is delayed.
	lag atomic.Pointer[func() time.Duration]
	// down breaks off every request.
	down atomic.Bool

	mu        sync.Mutex
	gates     map[string]chan struct{}
	decisions []string
}

func newNetwork(t *testing.T, serverURL string) *network {
	t.Helper()
	target, err := url.Parse(serverURL)
	testenv.Must(t, err)
	n := &network{gates: map[string]chan struct{}{}}
	proxy := httputil.NewSingleHostReverseProxy(target)
	// A spare connection would hold up the server's stop.
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy.ModifyResponse = func(response *http.Response) error {
		if socket, upgraded := response.Body.(io.ReadWriteCloser); upgraded {
			response.Body = slowSocket{socket, n}
		}
		n.delay()
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n.down.Load() {
			panic(http.ErrAbortHandler)
		}
		if gate := n.admit(r); gate != nil {
			select {
			case <-gate:
			case <-t.Context().Done():
			}
		}
		n.delay()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	n.URL = server.URL
	return n
}

// admit notes a request, and returns the gate that it must wait at, if any.
func (n *network) admit(r *http.Request) chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !strings.HasPrefix(r.URL.Path, "/actions/") {
		return nil
	}
	if r.Method == http.MethodPost {
		n.decisions = append(n.decisions, path.Base(r.URL.Path))
	}
	return n.gates[r.Method]
}

// hold keeps back the requests for cards (GET) or the decisions (POST) until they are released.
func (n *network) hold(method string) (release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	gate := make(chan struct{})
	n.gates[method] = gate
	return func() { close(gate) }
}

// sent lists the card's forms that the browser has sent, by the end of their paths.
func (n *network) sent() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.decisions)
}

func (n *network) delay() {
	if lag := n.lag.Load(); lag != nil {
		time.Sleep((*lag)())
	}
}

type slowSocket struct {
	io.ReadWriteCloser
	network *network
}

func (s slowSocket) Read(buffer []byte) (int, error) {
	defer s.network.delay()
	return s.ReadWriteCloser.Read(buffer)
}
