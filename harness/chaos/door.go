package chaos

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
)

// door is a loopback address of the shop's. While it is shut, connections to it are refused.
type door struct {
	// Mutex is held by whoever has shut the door.
	sync.Mutex
	address  string
	server   *http.Server
	listener net.Listener
	// wedge is both ends of a connection, which keeps the kernel from giving the port away while the door is shut.
	wedge [2]net.Conn
}

func newDoor(ctx context.Context, handler http.Handler) (d *door, err error) {
	d = &door{server: &http.Server{Handler: handler, ReadHeaderTimeout: patience}}
	d.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d.address = d.listener.Addr().String()
	d.wedge[0], err = new(net.Dialer).DialContext(ctx, "tcp", d.address)
	if err != nil {
		return nil, errors.Join(err, d.listener.Close())
	}
	d.wedge[1], err = d.listener.Accept()
	if err != nil {
		return nil, errors.Join(err, d.listener.Close(), d.wedge[0].Close())
	}
	d.serve(d.listener)
	return d, nil
}

func (d *door) url() string { return "http://" + d.address }

func (d *door) serve(listener net.Listener) {
	d.listener = listener
	d.server.SetKeepAlivesEnabled(true)
	go func() { _ = d.server.Serve(listener) }() // It ends with an error when the door is shut.
}

// shut lets the requests that are under way finish.
func (d *door) shut() error {
	d.server.SetKeepAlivesEnabled(false)
	return d.listener.Close()
}

func (d *door) reopen(ctx context.Context) error {
	return insist(ctx, func(ctx context.Context) error {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", d.address)
		if err == nil {
			d.serve(listener)
		}
		return err
	})
}

// close waits for the requests that are under way, since they write to the record.
func (d *door) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return errors.Join(d.server.Shutdown(ctx), d.wedge[0].Close(), d.wedge[1].Close())
}
