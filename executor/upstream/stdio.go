package upstream

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// pipes is the wire to a child process.
type pipes struct {
	mcp.Connection
	child *child

	mu   sync.Mutex
	open map[jsonrpc.ID]*exchange
}

func dialCommand(server Server, log *slog.Logger) (mcp.Connection, error) {
	c, err := startChild(server, log)
	if err != nil {
		return nil, err
	}
	wire, err := (&mcp.IOTransport{Reader: c.stdout, Writer: c.stdin, MaxLineLength: maxMessage}).Connect(context.Background())
	if err != nil {
		return nil, errors.Join(err, c.stop())
	}
	return &pipes{Connection: wire, child: c, open: map[jsonrpc.ID]*exchange{}}, nil
}

func (p *pipes) Write(ctx context.Context, message jsonrpc.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	x, isCall := exchangeOf(ctx)
	if request, ok := message.(*jsonrpc.Request); ok && isCall && request.IsCall() {
		x.note(func() { x.sent = true })
		p.mu.Lock()
		p.open[request.ID] = x
		p.mu.Unlock()
		context.AfterFunc(ctx, func() { p.take(request.ID) })
	}
	// A write to a child that has stopped reading heeds no context, and half a message spoils the stream.
	written := make(chan struct{})
	defer close(written)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(grace):
			_ = p.Close()
		}
	})()
	return p.Connection.Write(ctx, message)
}

func (p *pipes) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := p.Connection.Read(ctx)
	if response, ok := message.(*jsonrpc.Response); ok {
		if x := p.take(response.ID); x != nil {
			x.note(func() { x.response = response })
		}
	}
	return message, err
}

func (p *pipes) take(id jsonrpc.ID) *exchange {
	p.mu.Lock()
	defer p.mu.Unlock()
	x := p.open[id]
	delete(p.open, id)
	return x
}

// Close returns an exitError if the child had failed by itself.
func (p *pipes) Close() error {
	err := p.child.stop()
	_ = p.Connection.Close() // The child is gone, so nothing can be lost.
	return err
}
