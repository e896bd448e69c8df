package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/gorilla/websocket"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// reviewOverHTTPS signs in, hears of a refund over the WebSocket, approves it, and hears of its end.
func (r *rig) reviewOverHTTPS(base string, trust *tls.Config) {
	t := r.t
	t.Helper()
	user := newFormUser(t)
	user.http.Transport = &http.Transport{TLSClientConfig: trust.Clone()}
	user.submit(base+"/signin", url.Values{"email": {r.addReviewer("support", "support")}, "password": {password}})
	origin, err := url.Parse(base)
	testenv.Must(t, err)
	testenv.Equal(t, user.http.Jar.Cookies(origin)[0].Name, "__Host-twokey_session")

	dialer := websocket.Dialer{TLSClientConfig: trust.Clone(), Jar: user.http.Jar}
	socket, reply, err := dialer.DialContext(t.Context(), "wss://"+origin.Host+"/live", http.Header{"Origin": {base}})
	testenv.Must(t, err)
	defer reply.Body.Close()
	defer socket.Close()
	testenv.Must(t, socket.WriteMessage(websocket.TextMessage, []byte("{}")))
	hears := func(text string) {
		testenv.Eventually(t, "the socket says "+text, func() bool {
			_, message, err := socket.ReadMessage()
			testenv.Must(t, err)
			// The server has only just started, and has its worker inside.
			testenv.Lacks(t, string(message), "noWorker")
			return strings.Contains(string(message), text)
		})
	}
	hears(`"mine":0`)

	r.addAgent()
	submission := fmt.Sprintf(`{"tool": "refund_order", "arguments": {"order_id": %q, "amount": 250}}`, r.newOrder())
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, base+"/v1/actions?wait=60&until=pending", strings.NewReader(submission))
	testenv.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+r.agentKey)
	response, err := (&http.Client{Transport: user.http.Transport}).Do(request)
	testenv.Must(t, err)
	defer response.Body.Close()
	var action api.Action
	testenv.Must(t, json.UnmarshalRead(response.Body, &action))
	testenv.Contains(t, action.ReviewURL, base+"/")
	hears(`"mine":1`)

	user.approve(&action)
	hears(`"mine":0`)
	testenv.Eventually(t, "the shop pays", func() bool { return len(r.shop.Ledger()) > 0 })
	r.paid(25000)
}

func TestHTTPSWithACertificateThatIsRenewed(t *testing.T) {
	t.Parallel()
	r, folder := embedded(t), t.TempDir()
	first := testenv.NewKeyPair(t, folder)
	r.server = r.startServer("--tls-cert", first.CertFile, "--tls-key", first.KeyFile)
	r.reviewOverHTTPS(r.server.URL, first.Trust)

	reload := func(logged string, serves testenv.KeyPair) {
		r.server.Signal(syscall.SIGHUP)
		testenv.Eventually(t, logged, func() bool { return strings.Contains(r.server.Output(), logged) })
		conn, err := (&tls.Dialer{Config: serves.Trust}).DialContext(t.Context(), "tcp", strings.TrimPrefix(r.server.URL, "https://"))
		testenv.Must(t, err)
		testenv.Must(t, conn.Close())
	}
	testenv.Must(t, os.WriteFile(first.KeyFile, []byte("half written"), 0o600))
	reload("the certificate was not reloaded", first)
	testenv.Contains(t, r.doctor(false), "refused its new certificate")
	reload("the certificate was reloaded", testenv.NewKeyPair(t, folder))
	testenv.Lacks(t, r.doctor(false), "certificate")
}

func TestHTTPSBehindAProxyThatRewritesTheHost(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	address, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	proxy := httptest.NewTLSServer(&httputil.ReverseProxy{Rewrite: func(request *httputil.ProxyRequest) {
		request.SetURL(&url.URL{Scheme: "http", Host: address})
		request.SetXForwarded()
	}})
	t.Cleanup(proxy.Close)
	r.server = r.startServer("--listen", address, "--base-url", proxy.URL, "--trusted-proxies", "127.0.0.1", "--log-level", "warn")
	r.reviewOverHTTPS(proxy.URL, proxy.Client().Transport.(*http.Transport).TLSClientConfig)
	testenv.Lacks(t, r.server.Output(), "level=INFO")
}
