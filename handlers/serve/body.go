package serve

import (
	"errors"
	"io"
	"os"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
)

const (
	// MaxBody is the size of the largest body.
	MaxBody = 1 << 20
	// SmallBody is how much of a body is read without counting, so that ordinary requests pass however many large ones there are.
	SmallBody = 16 << 10
)

var errTooLarge = api.Problemf(api.ProblemTooLarge, "The body is larger than %d MiB.", MaxBody>>20)

// meteredBody holds a request's body to the limits on size, memory and time. Its refusals are problems.
type meteredBody struct {
	io.ReadCloser
	server *Server
	// sender is empty for the console, whose forms are read before anyone is known.
	sender string
	// declared is negative for a body of unknown length.
	declared int64
	read     int
	// release is set once the body counts as large.
	release func()
}

// LimitBody counts a large body until its request ends, since what is made from it lives as long.
func (s *Server) LimitBody(c *gin.Context) {
	body := &meteredBody{ReadCloser: c.Request.Body, server: s, declared: c.Request.ContentLength}
	c.Request.Body = body
	defer func() {
		if body.release != nil {
			body.release()
		}
	}()
	c.Next()
	// Closing a connection with unread bytes resets it, and the client can lose the reply. One that expects a go-ahead has sent none.
	if c.Request.Close && c.GetHeader("Expect") == "" {
		body.discard()
	}
}

func (b *meteredBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	switch b.read += n; {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, api.Problemf(api.ProblemBodyTooSlow, "The body did not arrive within %s.", b.server.Limits.Stall)
	case b.read > MaxBody, b.declared > MaxBody:
		b.discard()
		return 0, errTooLarge
	case b.read > SmallBody && b.release == nil:
		if refusal := b.reserve(); refusal != nil {
			return 0, refusal
		}
	}
	return n, err
}

func (b *meteredBody) reserve() error {
	size, memory := int(b.declared), b.server.bodyBytes
	if size < 0 {
		size = MaxBody
	}
	var ok bool
	if b.release, ok = memory.take(b.sender, size); ok {
		return nil
	}
	return api.Problemf(api.ProblemTooManyBodies, "The limit of large bodies at once has been reached (%d MiB for one caller, %d MiB for the server).",
		memory.each>>20, memory.total>>20).After(retrySoon)
}

// discard reads on to the size limit and keeps nothing. Many clients hear no refusal until they have sent their body.
func (b *meteredBody) discard() {
	n, _ := io.CopyN(io.Discard, b.ReadCloser, int64(MaxBody+1-b.read))
	b.read += int(n)
}
