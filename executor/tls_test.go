//go:debug x509usefallbackroots=1

package executor_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
)

// trustTestServers puts httptest's certificate in the place of the system's roots.
func trustTestServers() {
	server, roots := httptest.NewTLSServer(nil), x509.NewCertPool()
	defer server.Close()
	roots.AddCert(server.Certificate())
	x509.SetFallbackRoots(roots)
}

func serveTLS(t *testing.T, config *tls.Config, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func TestACertificateForAnotherHostIsNamed(t *testing.T) {
	t.Parallel()
	url := serveTLS(t, nil, func(http.ResponseWriter, *http.Request) { t.Error("the call arrived") })
	got := newExecutor(t, nil).Run(t.Context(), post(strings.Replace(url, "127.0.0.1", "localhost", 1)), "key")
	testenv.Equal(t, got, executor.Result{Outcome: executor.NotSent, Cause: "the server's TLS certificate is for another host name"})
}

func TestTroubleWithTLSIsNotSentAndIsNamed(t *testing.T) {
	t.Parallel()
	const demand = "the server demands a TLS client certificate, and Twokey has none"
	pair := testenv.NewKeyPair(t, t.TempDir())
	stranger, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
	testenv.Must(t, err)
	for name, c := range map[string]struct {
		config *tls.Config
		cause  string
	}{
		"an unknown issuer":    {&tls.Config{Certificates: []tls.Certificate{stranger}}, "the server's TLS certificate is not trusted"},
		"an old version":       {&tls.Config{MinVersion: tls.VersionTLS10, MaxVersion: tls.VersionTLS11}, "the TLS handshake failed"},
		"mutual TLS, with 1.2": {&tls.Config{ClientAuth: tls.RequireAnyClientCert, MaxVersion: tls.VersionTLS12}, demand},
		"mutual TLS, with 1.3": {&tls.Config{ClientAuth: tls.RequireAnyClientCert, MinVersion: tls.VersionTLS13}, demand},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newExecutor(t, map[string]string{"KEY": "sk_test_whole"})
			url := serveTLS(t, c.config, func(http.ResponseWriter, *http.Request) { t.Error("the call arrived") })
			want := executor.Result{Outcome: executor.NotSent, Cause: c.cause}
			// The server hangs up while a long call is still being written.
			for _, size := range []int{0, 10_000, 1 << 20} {
				call := post(url)
				call.HTTP.Body = []byte(strconv.Quote(strings.Repeat("x", size)))
				testenv.Equal(t, e.Run(t.Context(), call, "key"), want)
			}
			testenv.Equal(t, e.Run(t.Context(), refundAt(url), "key"), want)

			b := newBench(t).keep(`{url: "` + url + `"}`)
			testenv.Eventually(t, "the fault is known", func() bool { return b.state().Fault != "" })
			testenv.Equal(t, b.state().Fault, c.cause)
			want.Cause = "the call was not sent, since the upstream up is not answering: " + c.cause
			testenv.Equal(t, b.callWithin(shortTimeout, "{}"), want)
		})
	}
}

func TestAServerThatOnlyAsksForACertificateMayHaveActed(t *testing.T) {
	t.Parallel()
	url := serveTLS(t, &tls.Config{ClientAuth: tls.RequestClientCert}, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/drop" {
			panic(http.ErrAbortHandler)
		}
	})
	e := newExecutor(t, nil)
	testenv.Equal(t, e.Run(t.Context(), post(url), "key").Outcome, executor.Succeeded)
	testenv.Equal(t, e.Run(t.Context(), post(url+"/drop"), "key").Outcome, executor.Uncertain)
}
