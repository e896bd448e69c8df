package executor_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/pace"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const clientSecret = "the-clients-secret"

// backend is an executor with one service, at ${URL}.
type backend struct {
	*executor.Executor
	t     *testing.T
	entry calls.ServiceEntry
}

func newBackend(t *testing.T, url, keys string) *backend {
	loaded, err := policy.Load([]byte(`{version: 1, services: {shop: {check: /x, url: "${URL}", ` + keys + "}}}"))
	testenv.Must(t, err)
	e := newExecutor(t, map[string]string{"URL": url, "SECRET": clientSecret})
	e.KeepServices(loaded.Version, loaded.Services)
	return &backend{e, t, loaded.Services()[0]}
}

func oauth2At(url string) string {
	return `oauth2: {token_url: "` + url + `", client_id: twokey, client_secret: "${SECRET}", params: {audience: shop}}`
}

// issuing is a token endpoint that numbers its tokens. The tests in e2e use a real one.
func issuing(seconds int) http.HandlerFunc {
	var issued atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		if _, secret, _ := r.BasicAuth(); secret != clientSecret || r.FormValue("audience") != "shop" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token": "token-number-%d", "token_type": "bearer", "expires_in": %d}`, issued.Add(1), seconds)
	}
}

func (b *backend) read() (string, error) {
	document, err := b.Read(b.t.Context(), b.entry.Check)
	return string(document.Body), err
}

// write sends a call as a worker does, with its turn first.
func (b *backend) write() executor.Result {
	ctx, end := b.AwaitTurn(b.t.Context(), pace.Reviewed, []calls.Need{{Service: b.entry.Service, Call: 1}})
	defer end()
	call := post("")
	call.HTTP = b.entry.Check
	call.HTTP.Method = http.MethodPost
	return b.Run(ctx, call, "key")
}

func TestOneTokenServesAllAndNoAnswerShowsIt(t *testing.T) {
	t.Parallel()
	issuer := serve(t, issuing(3600))
	shop := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "%q", r.URL.Path+" "+r.Header.Get("Authorization"))
	})
	b := newBackend(t, shop.URL+"/api/", oauth2At(issuer.URL))
	var writes sync.WaitGroup
	for range 8 {
		writes.Go(func() { testenv.Equal(t, string(b.write().Output), `"/api/x Bearer ${access token}"`) })
	}
	writes.Wait()
	testenv.Equal(t, issuer.seen.Load(), 1)
}

func TestATokenIsRenewedBeforeItsServiceRefusesIt(t *testing.T) {
	t.Parallel()
	issuer := serve(t, issuing(1))
	shop := serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "%q", r.Header.Get("Authorization")) })
	b := newBackend(t, shop.URL, oauth2At(issuer.URL))
	testenv.Eventually(t, "a second token is in use", func() bool {
		document, err := b.read()
		testenv.Must(t, err)
		testenv.Equal(t, document, `"Bearer ${access token}"`)
		return issuer.seen.Load() > 1
	})
}

func TestAWriteIsNotRepeatedAfterA401ThatDoesNotBlameItsToken(t *testing.T) {
	t.Parallel()
	shop := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "{}")
	})
	b := newBackend(t, shop.URL, oauth2At(serve(t, issuing(3600)).URL))
	_, err := b.read()
	testenv.Must(t, err)
	testenv.Equal(t, b.write().Outcome, executor.Refused)
}

func TestARevokedTokenIsReplacedAndAWriteIsNotSentAgainUnchecked(t *testing.T) {
	t.Parallel()
	var least atomic.Int32
	shop := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if n, _ := strconv.Atoi(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer token-number-")); n < int(least.Load()) {
			w.Header().Set("WWW-Authenticate", `Bearer error="invalid_token"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, "{}")
	})
	b := newBackend(t, shop.URL, oauth2At(serve(t, issuing(3600)).URL))
	testenv.Equal(t, b.write().Outcome, executor.Succeeded)

	least.Store(2)
	_, err := b.read()
	testenv.Must(t, err)

	least.Store(3)
	before := shop.seen.Load()
	testenv.Equal(t, b.write(), executor.Result{Outcome: executor.NotSent, Cause: "the service no longer took its access token"})
	testenv.Equal(t, shop.seen.Load(), before+1)

	least.Store(100) // Not even a new token will do, so that is the answer.
	testenv.Equal(t, b.write().Outcome, executor.Refused)
}

func TestWithoutATokenNothingIsSent(t *testing.T) {
	t.Parallel()
	elsewhere := serve(t, issuing(3600))
	for cause, issuer := range map[string]http.HandlerFunc{
		"answered 401 Unauthorized (invalid_client)": answer(401, `{"error": "invalid_client", "error_description": "`+clientSecret+`"}`),
		"answered 500 Internal Server Error":         answer(500, clientSecret),
		"answered 200 OK, but with no token":         answer(200, "<html>"+clientSecret),
		"is not a bearer token":                      answer(200, "access_token=a%0D%0Ab"),
		"the connection broke":                       func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"redirects are not followed":                 http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP,
	} {
		shop := serve(t, answer(200, "{}"))
		b := newBackend(t, shop.URL, oauth2At(serve(t, issuer).URL))
		result := b.write()
		_, err := b.read()
		testenv.Equal(t, []any{result.Outcome, err.Error(), shop.seen.Load()}, []any{executor.NotSent, result.Cause, int32(0)})
		testenv.Contains(t, result.Cause, "no access token could be had for the service shop", cause)
		testenv.Lacks(t, result.Cause, clientSecret)
	}
	testenv.Equal(t, elsewhere.seen.Load(), 0)
}

func askingForAPause(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "240")
		w.WriteHeader(status)
	}
}

func TestATokenEndpointThatAsksForAPauseGetsIt(t *testing.T) {
	t.Parallel()
	issuer := serve(t, askingForAPause(http.StatusTooManyRequests))
	b := newBackend(t, refusing(t), oauth2At(issuer.URL))
	for range 2 {
		testenv.Less(t, time.Minute, b.write().RetryAfter)
	}
	testenv.Equal(t, issuer.seen.Load(), 1)
}

func TestAServicesRetryAfterHoldsForReadsAndWritesAlike(t *testing.T) {
	t.Parallel()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		shop := serve(t, askingForAPause(status))
		b := newBackend(t, shop.URL, "")
		b.write()
		_, err := b.read()
		busy, ok := errors.AsType[*executor.BusyError](err)
		testenv.True(t, ok && busy.RetryAfter > time.Minute)
		result := b.write()
		testenv.Equal(t, []any{result.Outcome, result.Cause}, []any{executor.NotSent, "the service shop has asked for a pause"})
		testenv.Equal(t, shop.seen.Load(), 1)
	}
	// With a 202 it is about that one job.
	b := newBackend(t, serve(t, askingForAPause(http.StatusAccepted)).URL, "")
	testenv.Equal(t, []int{b.write().Status, b.write().Status}, []int{202, 202})
}

func TestCredentialsGoOnlyUnderTheServicesURL(t *testing.T) {
	t.Parallel()
	elsewhere, credentials := serve(t, answer(200, "{}")), oauth2At(serve(t, issuing(3600)).URL)
	b := newBackend(t, serve(t, http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP).URL, credentials)
	testenv.Equal(t, b.write().Outcome, executor.Refused)
	_, err := b.read()
	testenv.Contains(t, err.Error(), "redirects are not followed")

	b.entry.Check.URL = calls.Text{{Literal: elsewhere.URL}}
	testenv.Equal(t, b.write().Outcome, executor.NotSent)
	for _, base := range []string{elsewhere.URL + "/#", elsewhere.URL + "?to="} {
		testenv.Contains(t, newBackend(t, base, credentials).write().Cause, "no ? or #")
	}
	testenv.Equal(t, elsewhere.seen.Load(), 0)
}

func TestAClientCertificateIsGivenRenewedAndNamedWhenRefused(t *testing.T) {
	t.Parallel()
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		own, known, folder := testenv.NewKeyPair(t, t.TempDir()), testenv.NewKeyPair(t, t.TempDir()), t.TempDir()
		certificate, err := tls.LoadX509KeyPair(own.CertFile, own.KeyFile)
		testenv.Must(t, err)
		var arrived atomic.Int32
		url := serveTLS(t, &tls.Config{
			Certificates: []tls.Certificate{certificate}, MaxVersion: version,
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: known.Trust.RootCAs,
		}, func(http.ResponseWriter, *http.Request) { arrived.Add(1) })
		files := fmt.Sprintf("tls: {ca_file: %q, cert_file: %s/cert.pem, key_file: %[2]s/key.pem}", own.CertFile, folder)
		b := newBackend(t, url, files)
		notSent := func(b *backend, cause string) {
			t.Helper()
			testenv.Equal(t, b.write(), executor.Result{Outcome: executor.NotSent, Cause: cause})
		}
		install := func(file string) {
			content, err := os.ReadFile(file)
			testenv.Must(t, errors.Join(err, os.WriteFile(filepath.Join(folder, filepath.Base(file)), content, 0o600)))
		}

		notSent(b, "the cert_file of the service shop cannot be read: no such file or directory")
		testenv.NewKeyPair(t, folder)
		notSent(b, "the server refused Twokey's TLS client certificate")
		testenv.NewKeyPairAround(t, folder, time.Now().AddDate(0, 0, -1))
		notSent(b, "the server refused Twokey's TLS client certificate, which has expired: renew the service's cert_file")
		testenv.NewKeyPairAround(t, folder, time.Now().AddDate(0, 0, 1))
		notSent(b, "the server refused Twokey's TLS client certificate, which is not yet valid")
		install(known.CertFile)
		notSent(b, "the cert_file and key_file of the service shop are not a certificate and its unencrypted key, in PEM")
		install(known.KeyFile)
		notSent(newBackend(t, url, strings.Replace(files, own.CertFile, known.CertFile, 1)), "the server's TLS certificate is not trusted")
		notSent(newBackend(t, strings.Replace(url, "https", "http", 1), files), "the service shop has tls, so its url must start with https://")
		testenv.Equal(t, b.write().Outcome, executor.Succeeded)
		testenv.Equal(t, arrived.Load(), 1)

		_, err = b.Inspect(t.Context(), calls.Call{File: &calls.File{
			Op: calls.ReadFile, Path: "/work/a", Workspace: calls.Workspace{Roots: []calls.Root{{At: calls.WorkDir, Host: folder}}},
		}})
		testenv.Contains(t, fmt.Sprint(err), "overlaps Twokey's own files")
	}
}

func TestAnAnswerIsReadByItsByteOrderMarkOrItsCharset(t *testing.T) {
	t.Parallel()
	e := newExecutor(t, nil)
	for _, c := range []struct{ label, body string }{
		{"application/json", "\uFEFF\"Müller\""},
		{"application/json; charset=ISO-8859-1", "\"M\xfcller\""},
		{"application/json; charset=ISO-8859-1", "\uFEFF\"Müller\""},
		{"application/json", "\xff\xfe\"\x00M\x00\xfc\x00l\x00l\x00e\x00r\x00\"\x00"},
		{"application/json; charset=utf8mb4", `"Müller"`},
	} {
		shop := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c.label)
			fmt.Fprint(w, c.body)
		})
		document, err := e.Read(t.Context(), get(shop.URL))
		testenv.Must(t, err)
		testenv.Equal(t, []string{string(document.Body), string(e.Run(t.Context(), post(shop.URL), "key").Output)}, []string{`"Müller"`, `"Müller"`})
	}
}
