package upstream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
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
	p := &pipes{child: c, open: map[jsonrpc.ID]*exchange{}}
	transport := &mcp.IOTransport{Reader: p.messages(server, log), Writer: c.stdin, MaxLineLength: maxMessage}
	if p.Connection, err = transport.Connect(context.Background()); err != nil {
		return nil, errors.Join(err, c.stop())
	}
	return p, nil
}

// messages is the child's output without the lines that are no messages, such as a banner. The first of those is logged.
func (p *pipes) messages(server Server, log *slog.Logger) io.ReadCloser {
	limited := &io.LimitedReader{R: p.child.stdout}
	lines, quiet := bufio.NewReaderSize(limited, 64<<10), server.Unlogged
	return &sieve{Closer: p.child.stdout, next: func() ([]byte, error) {
		limited.N = maxMessage
		line, err := lines.ReadBytes('\n')
		if err != nil && limited.N == 0 {
			return nil, errTooLarge
		}
		line = bytes.TrimSpace(line)
		message, unreadable := jsonrpc.DecodeMessage(line)
		if unreadable != nil {
			if len(line) > 0 && !quiet {
				log.Info("an upstream writes lines that are not MCP, which are skipped", "first", server.clean(string(line), maxLogLine))
				quiet = true
			}
			return nil, err
		}
		if response, ok := message.(*jsonrpc.Response); ok {
			if x := p.take(response.ID); x != nil {
				line = x.receive(response)
			}
		}
		return append(line, '\n'), err
	}}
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

const (
	// grace is how long a child has to heed each way of being told to end.
	grace = time.Second

	maxLogLine           = 2 << 10
	maxLogLinesPerMinute = 100
)

// exitError is a child that failed by itself.
type exitError struct{ state *os.ProcessState }

func (e exitError) Error() string { return "its process ended with " + e.state.String() }

// child is a server's process. It leads a process group, which ends with it.
type child struct {
	command       *exec.Cmd
	stdin, stdout *os.File
	exited        chan struct{}
	// stop ends the process, and returns once it has. It may be called again.
	stop func() error
}

func startChild(server Server, log *slog.Logger) (*child, error) {
	// Not os/exec's pipes: Wait closes those, and would lose an answer written just before the end.
	inRead, inWrite, inErr := os.Pipe()
	outRead, outWrite, outErr := os.Pipe()
	logRead, logWrite, logErr := os.Pipe()
	defer closeAll(inRead, outWrite, logWrite)

	command := exec.Command(server.Command[0], server.Command[1:]...) //nolint:noctx // stop ends it, in steps.
	command.Env = append([]string{}, server.Env...)                   // Nil would mean all of ours.
	command.Dir, command.SysProcAttr = server.Dir, childAttributes()
	command.Stdin, command.Stdout, command.Stderr = inRead, outWrite, logWrite
	c := &child{command: command, stdin: inWrite, stdout: outRead, exited: make(chan struct{})}
	c.stop = sync.OnceValue(c.end)

	err := cmp.Or(inErr, outErr, logErr)
	if err == nil {
		started := make(chan error)
		go c.run(started, logRead, func() { relay(logRead, server, log) })
		err = <-started
	}
	if err != nil {
		closeAll(inWrite, outRead, logRead)
		return nil, err
	}
	return c, nil
}

func (c *child) run(started chan<- error, stderr *os.File, relay func()) {
	// Linux ties the child's life to that of the thread which starts it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := c.command.Start()
	if started <- err; err != nil {
		return
	}
	defer close(c.exited)
	defer closeAll(stderr)
	var relaying sync.WaitGroup
	relaying.Go(relay)
	_ = c.command.Wait() // ProcessState says how it went.
	c.signal(syscall.SIGKILL)
	// A process that has left the group may still hold the pipes.
	_, _ = c.stdout.SetReadDeadline(time.Now().Add(grace)), stderr.SetReadDeadline(time.Now().Add(grace))
	relaying.Wait()
}

func (c *child) end() error {
	closeAll(c.stdin)
	select {
	case <-c.exited:
		if state := c.command.ProcessState; !state.Success() {
			return exitError{state}
		}
		return nil
	case <-time.After(grace):
	}
	c.signal(syscall.SIGTERM)
	defer time.AfterFunc(grace, func() { c.signal(syscall.SIGKILL) }).Stop()
	<-c.exited
	return nil
}

// signal fails only for a group that has ended.
func (c *child) signal(signal syscall.Signal) { _ = syscall.Kill(-c.command.Process.Pid, signal) }

// relay logs a child's standard error. It reads on past its limits, so that the child never blocks.
func relay(stderr io.Reader, server Server, log *slog.Logger) {
	lines := bufio.NewReaderSize(stderr, maxLogLine)
	var since time.Time
	for count, midLine := 0, false; ; {
		line, cut, err := lines.ReadLine()
		if err != nil {
			return
		}
		if time.Since(since) > time.Minute {
			since, count = time.Now(), 0
		}
		if !midLine && len(line) > 0 && !server.Unlogged {
			if count++; count <= maxLogLinesPerMinute {
				log.Info("an upstream wrote to its standard error", "line", string(server.Redact(line, cut)))
			} else if count == maxLogLinesPerMinute+1 {
				log.Warn("an upstream writes too much to its standard error; the rest of this minute is dropped")
			}
		}
		midLine = cut
	}
}

// closeAll is for pipes, where a failure to close loses nothing.
func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
