// Package egress is the HTTP client for everything that Twokey sends out.
// It caps answers, and never repeats a request that has an effect. A Client is for the
// policy's own URLs and follows no redirects; a Guard is for those that an agent chose.
package egress

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxAnswer is the most bytes of an answer that are kept.
const MaxAnswer = 1 << 20

const (
	connectTimeout = 10 * time.Second
	maxHeaderBytes = 64 << 10
	maxRetryAfter  = 30 * 24 * time.Hour
)

// ErrNotSent marks a request that the server certainly did not read.
var ErrNotSent = errors.New("the request was not sent")

// Answer is a response, read up to a limit.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
	// Truncated is true if the body was too long, or broke off.
	Truncated bool
	// Origin is the scheme and host at which a guard's redirects ended.
	Origin string
}

// Client sends requests. The request's context bounds each one.
type Client struct {
	pooled, singleUse *http.Transport
}

// New returns a client that honours the usual proxy variables.
func New() *Client { return NewWith(TLS{}) }

// TLS is whom a client trusts, and who it is. The zero TLS trusts the system's authorities, and has no certificate.
type TLS struct {
	Roots       *x509.CertPool
	Certificate *tls.Certificate
}

// NewWith is New for a client with an authority or a certificate of its own.
func NewWith(own TLS) *Client {
	pooled := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dialPatiently,
		TLSClientConfig:        &tls.Config{RootCAs: own.Roots, GetClientCertificate: own.offer},
		TLSHandshakeTimeout:    connectTimeout,
		IdleConnTimeout:        30 * time.Second,
		MaxIdleConnsPerHost:    32,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
	// net/http silently re-sends a request that carries Idempotency-Key when a
	// reused connection drops. On a fresh HTTP/1.1 connection it never does, and
	// an idle connection that has gone stale cannot turn into an unknown outcome.
	singleUse := pooled.Clone()
	singleUse.DisableKeepAlives = true
	singleUse.Protocols = new(http.Protocols)
	singleUse.Protocols.SetHTTP1(true)
	return &Client{pooled: pooled, singleUse: singleUse}
}

// Read sends a request that is harmless to repeat.
func (c *Client) Read(request *http.Request) (Answer, error) {
	// An empty key is not sent. It lets net/http repeat even a POST when a kept connection turns out to be dead.
	request = request.Clone(request.Context())
	request.Header["Idempotency-Key"] = nil
	return send(c.pooled, request, MaxAnswer)
}

// SendOnce sends a request at most once. Unless the error is ErrNotSent, it may have arrived.
func (c *Client) SendOnce(request *http.Request) (Answer, error) {
	return send(c.singleUse, request, MaxAnswer)
}

// OpenOnce is SendOnce for an answer that is read as it comes. The caller bounds its body, and closes it.
func (c *Client) OpenOnce(request *http.Request) (*http.Response, error) {
	return open(c.singleUse, request)
}

// Close drops idle connections.
func (c *Client) Close() { c.pooled.CloseIdleConnections() }

func open(transport *http.Transport, request *http.Request) (*http.Response, error) {
	var reached progress
	response, err := transport.RoundTrip(request.WithContext(reached.watch(request.Context())))
	if err != nil {
		// A url.Error quotes the URL, which may hold a secret.
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		return nil, reached.explain(err)
	}
	// After this status the body is the bare connection, which the context no longer bounds.
	if response.StatusCode == http.StatusSwitchingProtocols {
		response.Body.Close()
		response.Body = http.NoBody
	}
	return response, nil
}

func send(transport *http.Transport, request *http.Request, limit int64) (Answer, error) {
	response, err := open(transport, request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()

	// The status has arrived, so trouble with the body no longer changes the outcome.
	body, readErr := readBody(response, limit+1)
	return Answer{
		Status:    response.StatusCode,
		Header:    response.Header,
		Body:      body[:min(int64(len(body)), limit)],
		Truncated: readErr != nil || int64(len(body)) > limit,
	}, nil
}

// readBody unpacks gzip that the request did not ask for, as net/http does only for gzip that it did.
func readBody(response *http.Response, limit int64) (_ []byte, err error) {
	body := response.Body
	if strings.EqualFold(response.Header.Get("Content-Encoding"), "gzip") && body != http.NoBody {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	return io.ReadAll(io.LimitReader(transform.NewReader(body, toUTF8(response.Header)), limit))
}

// toUTF8 decodes as browsers do: by the byte order mark, or else the declared charset. It leaves UTF-8 as it is, flaws and all.
func toUTF8(header http.Header) transform.Transformer {
	_, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	declared, err := htmlindex.Get(parameters["charset"])
	if err != nil || declared == unicode.UTF8 {
		return unicode.BOMOverride(transform.Nop)
	}
	return unicode.BOMOverride(declared.NewDecoder())
}

// RetryAfter returns how long a response's server asks to be left alone, or zero.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which need not agree with ours.
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), 0), maxRetryAfter)
}

// These come with ErrNotSent, and say why.
var (
	ErrHandshake          = errors.New("the TLS handshake failed")
	ErrClientCertificate  = errors.New("the server demands a TLS client certificate")
	ErrCertificateRefused = errors.New("the server refused the TLS client certificate")
	ErrCertificateExpired = errors.New("the server refused the TLS client certificate, which has expired")
	ErrCertificateEarly   = errors.New("the server refused the TLS client certificate, which is not yet valid")
)

// certificateAlerts are the TLS alerts with which servers turn away a client for its certificate, or for having none. Only a handshake
// ends in one: handshake_failure, the five from bad_certificate to certificate_unknown, unknown_ca, access_denied, decrypt_error
// and certificate_required.
var certificateAlerts = []tls.AlertError{40, 42, 43, 44, 45, 46, 48, 49, 51, 116}

// progress is how far one request got. It tells a request that was not sent from one that may have arrived.
type progress struct {
	conn                              atomic.Pointer[net.Conn]
	certificateGiven                  atomic.Pointer[tls.Certificate]
	handshakeFailed, certificateAsked atomic.Bool
}

type progressKey struct{}

func (p *progress) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(context.WithValue(ctx, progressKey{}, p), &httptrace.ClientTrace{
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { p.handshakeFailed.Store(err != nil) },
		GotConn:          func(info httptrace.GotConnInfo) { p.conn.Store(&info.Conn) },
	})
}

// offer gives a server the certificate, if there is one, and notes that it asked.
func (t TLS) offer(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if p, ok := request.Context().Value(progressKey{}).(*progress); ok {
		p.certificateAsked.Store(true)
		p.certificateGiven.Store(t.Certificate)
	}
	return cmp.Or(t.Certificate, &tls.Certificate{}), nil
}

// explain adds ErrNotSent to the error of a request that the server certainly did not read.
func (p *progress) explain(err error) error {
	conn := p.conn.Load()
	switch {
	// In TLS 1.3 the client's side of the handshake ends first, so the refusal comes after the request is written.
	case p.certificateAsked.Load() && (isCertificateAlert(err) || conn != nil && isCertificateAlert(lastError(*conn))):
		return fmt.Errorf("%w: %w", ErrNotSent, whyRefused(p.certificateGiven.Load()))
	case conn != nil:
		return err
	case p.handshakeFailed.Load():
		return fmt.Errorf("%w: %w: %w", ErrNotSent, ErrHandshake, err)
	}
	return fmt.Errorf("%w: %w", ErrNotSent, err)
}

// whyRefused goes by the certificate's own dates, since servers differ in which alert they send.
func whyRefused(given *tls.Certificate) error {
	switch now := time.Now(); {
	case given == nil:
		return ErrClientCertificate
	case given.Leaf != nil && now.After(given.Leaf.NotAfter):
		return ErrCertificateExpired
	case given.Leaf != nil && now.Before(given.Leaf.NotBefore):
		return ErrCertificateEarly
	}
	return ErrCertificateRefused
}

// lastError returns what ended a failed TLS connection's reading, which net/http hides if its writing failed too.
func lastError(conn net.Conn) error {
	_ = conn.Close() // So the read cannot wait.
	_, err := conn.Read(make([]byte, 1))
	return err
}

func isCertificateAlert(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	// crypto/tls does not export the type of an alert that it has received.
	return ok && failure.Op == "remote error" && slices.ContainsFunc(certificateAlerts, func(alert tls.AlertError) bool {
		return failure.Err.Error() == alert.Error()
	})
}

// lastWordsWait bounds how long a failed write waits for the connection's reader.
const lastWordsWait = time.Second

// patientConn holds back the error of a write until the reader has closed the connection. A server that hangs up in
// the middle of a long request has often said why, and net/http would close the connection with that unread.
type patientConn struct {
	net.Conn
	closed    chan struct{}
	closeOnce sync.Once
}

func dialPatiently(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &patientConn{Conn: conn, closed: make(chan struct{})}, nil
}

func (c *patientConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil {
		select {
		case <-c.closed:
		case <-time.After(lastWordsWait):
		}
	}
	return n, err
}

func (c *patientConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}
