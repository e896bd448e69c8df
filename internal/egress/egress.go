// Package egress is the HTTP client for everything that Twokey sends out.
// It caps answers, and never repeats a request that has an effect. A Client is for the
// policy's own URLs and follows no redirects; a Guard is for those that an agent chose.
package egress

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"
)

// MaxAnswer is the most bytes of an answer that are kept.
const MaxAnswer = 1 << 20

const (
	connectTimeout = 10 * time.Second
	maxHeaderBytes = 64 << 10
)

// ErrNotSent marks a request of which no byte left this process.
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
func New() *Client {
	pooled := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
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
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	response, err := transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil {
		// A url.Error quotes the URL, which may hold a secret.
		if urlErr, ok := errors.AsType[*url.Error](err); ok {
			err = urlErr.Err
		}
		if !connected.Load() {
			err = fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		return nil, err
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
	body, readErr := io.ReadAll(io.LimitReader(response.Body, limit+1))
	return Answer{
		Status:    response.StatusCode,
		Header:    response.Header,
		Body:      body[:min(int64(len(body)), limit)],
		Truncated: readErr != nil || int64(len(body)) > limit,
	}, nil
}
