package throwaway

import (
	"context"
	"io"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
)

// Relay stands in front of a service on loopback, and can swallow its traffic as a dead network would.
type Relay struct {
	// URL is the service's, with the relay's address.
	URL string

	listener net.Listener
	stop     context.CancelFunc
	copying  sync.WaitGroup
	// era grows with each Hang and Mend, and is odd between the two. Only a connection of the present even era carries anything.
	era atomic.Int64
}

// NewRelay starts a relay to the service at a URL.
func NewRelay(ctx context.Context, serviceURL string) (*Relay, error) {
	location, err := url.Parse(serviceURL)
	if err != nil {
		return nil, err
	}
	r, service := &Relay{}, location.Host
	if r.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	location.Host = r.listener.Addr().String()
	r.URL = location.String()
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.copying.Go(func() {
		for near, err := r.listener.Accept(); err == nil; near, err = r.listener.Accept() {
			r.copying.Go(func() { r.carry(ctx, near, service) })
		}
	})
	return r, nil
}

// Hang silences every connection for good, and each new one until Mend.
func (r *Relay) Hang() { r.era.Add(1) }

// Mend lets new connections through after a Hang.
func (r *Relay) Mend() { r.era.Add(1) }

// Close ends every connection.
func (r *Relay) Close() error {
	defer r.copying.Wait()
	r.stop()
	return r.listener.Close()
}

func (r *Relay) carry(ctx context.Context, near net.Conn, service string) {
	defer func() { _ = near.Close() }()
	era := r.era.Load()
	open := func() bool { return era%2 == 0 && r.era.Load() == era }
	far, err := new(net.Dialer).DialContext(ctx, "tcp", service)
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	defer context.AfterFunc(ctx, func() { _ = near.Close() })()
	r.copying.Go(func() {
		if _, _ = io.Copy(valve{near, open}, far); open() {
			_ = near.Close()
		}
	})
	_, _ = io.Copy(valve{far, open}, near) // However it ends, both sides are closed.
}

// valve drops what is written while it is shut.
type valve struct {
	to   io.Writer
	open func() bool
}

func (v valve) Write(data []byte) (int, error) {
	if !v.open() {
		return len(data), nil
	}
	return v.to.Write(data)
}
