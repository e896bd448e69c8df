package serve

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"
)

// writePiece is how much of a reply a client must take in each Limits.Stall.
const writePiece = 64 << 10

// LimitTime keeps a stalled client, or a query stuck behind a lock, from holding a request for ever.
// An error in setting a deadline means that the connection has gone, which reading or writing will say.
func (s *Server) LimitTime(c *gin.Context) {
	connection := http.NewResponseController(c.Writer)
	if c.Request.ContentLength != 0 {
		// net/http lifts this at the body's end, so it does not cut a long poll short.
		_ = connection.SetReadDeadline(time.Now().Add(s.Limits.Stall))
	}
	writer := &impatientWriter{ResponseWriter: c.Writer, connection: connection, stall: s.Limits.Stall}
	c.Writer = writer
	defer writer.arm() // For what net/http still has to flush.

	// The console's pages include exports and sockets, which take as long as they take.
	if IsAPI(c) || c.Request.Method != http.MethodGet {
		ctx, cancel := context.WithTimeout(c.Request.Context(), s.Limits.Work+s.LongestWait(c))
		defer cancel()
		c.Request = c.Request.WithContext(ctx)
	}
	c.Next()
}

// LongestWait is how long the request may ask to wait for an action.
func (s *Server) LongestWait(c *gin.Context) time.Duration {
	if c.FullPath() == MCPPath {
		return s.MCPWait
	}
	w, _ := WaitOf(c) // The handler refuses a bad one.
	return w.Length
}

// impatientWriter has a deadline only while it writes, so a reply may pause or go on for as long as it needs.
type impatientWriter struct {
	gin.ResponseWriter
	connection *http.ResponseController
	stall      time.Duration
}

func (w *impatientWriter) arm()    { _ = w.connection.SetWriteDeadline(time.Now().Add(w.stall)) }
func (w *impatientWriter) disarm() { _ = w.connection.SetWriteDeadline(time.Time{}) }

func (w *impatientWriter) Write(data []byte) (written int, err error) {
	defer w.disarm()
	for piece := range slices.Chunk(data, writePiece) {
		w.arm()
		n, err := w.ResponseWriter.Write(piece)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *impatientWriter) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w *impatientWriter) Flush() {
	w.arm()
	defer w.disarm()
	w.ResponseWriter.Flush()
}
