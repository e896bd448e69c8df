package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// These come with ErrNotSent, and say why.
var (
	ErrHandshake         = errors.New("the TLS handshake failed")
	ErrClientCertificate = errors.New("the server demands a TLS client certificate")
)

// certificateAlerts are the TLS alerts with which servers turn away a client that has no certificate:
// handshake_failure, bad_certificate and certificate_required.
var certificateAlerts = []tls.AlertError{40, 42, 116}

// progress is how far one request got. It tells a request that was not sent from one that may have arrived.
type progress struct {
	conn                              atomic.Pointer[net.Conn]
	handshakeFailed, certificateAsked atomic.Bool
}

type progressKey struct{}

func (p *progress) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(context.WithValue(ctx, progressKey{}, p), &httptrace.ClientTrace{
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) { p.handshakeFailed.Store(err != nil) },
		GotConn:          func(info httptrace.GotConnInfo) { p.conn.Store(&info.Conn) },
	})
}

// offerNoCertificate does what crypto/tls does by default, and notes that the server asked.
func offerNoCertificate(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
	if p, ok := request.Context().Value(progressKey{}).(*progress); ok {
		p.certificateAsked.Store(true)
	}
	return &tls.Certificate{}, nil
}

// explain adds ErrNotSent to the error of a request that the server certainly did not read.
func (p *progress) explain(err error) error {
	conn := p.conn.Load()
	switch {
	// In TLS 1.3 the client's side of the handshake ends first, so the refusal comes after the request is written.
	case p.certificateAsked.Load() && (isCertificateAlert(err) || conn != nil && isCertificateAlert(lastError(*conn))):
		return fmt.Errorf("%w: %w", ErrNotSent, ErrClientCertificate)
	case conn != nil:
		return err
	case p.handshakeFailed.Load():
		return fmt.Errorf("%w: %w: %w", ErrNotSent, ErrHandshake, err)
	}
	return fmt.Errorf("%w: %w", ErrNotSent, err)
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
