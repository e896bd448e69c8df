// Package executor reads targets and runs tools. It knows nothing of the database,
// and is the only code that sees the tools' secrets.
package executor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor/pace"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/executor/upstream"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
)

// Config is what an executor has of its host.
type Config struct {
	// Secret looks a secret up at the moment of use, as os.LookupEnv does. Without it, there are none.
	Secret func(name string) (string, bool)
	// Workspaces is the folder that holds the private workspaces.
	Workspaces string
	// PolicyFolder is where the relative names of a service's files start.
	PolicyFolder string
	// Protected lists Twokey's own files and folders. No root may hold one, or lie in one.
	Protected []string
	// Web is how http_get resolves and dials. Its zero value is the system's network.
	Web egress.Network
	// Sandbox runs commands. Without one, they are off.
	Sandbox sandbox.Runner
	// Log, if set, is told what an agent must not be.
	Log *slog.Logger
}

// Executor reads and acts on actions' behalf. It is a policy.Reader.
type Executor struct {
	config    Config
	client    *egress.Client
	upstreams *upstream.Pool
	services  services

	selfTest     sync.Once
	sandboxFault *sandbox.Fault
}

// New returns an executor.
func New(config Config) *Executor {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	if config.Secret == nil {
		config.Secret = func(string) (string, bool) { return "", false }
	}
	e := &Executor{config: config, client: egress.New()}
	e.services.lines, e.services.identities = map[string]*pace.Line{}, map[string]*identity{}
	e.upstreams = upstream.NewPool(e.resolveUpstream, config.Log)
	return e
}

// Close stops the upstreams, and drops idle connections.
func (e *Executor) Close() {
	e.upstreams.Close()
	e.services.close()
	e.client.Close()
}

// Outcome is what one attempt proves.
type Outcome int

const (
	// Uncertain means that the call may have taken effect. It is the zero Outcome, the safe guess.
	Uncertain Outcome = iota
	// Succeeded means that the tool did what was asked.
	Succeeded
	// Refused means that the tool declined this attempt.
	Refused
	// TargetChanged means that the tool declined this attempt because its precondition failed.
	TargetChanged
	// NotSent means that this attempt never reached the tool.
	NotSent
	// Blocked means that a guard stopped this attempt before it had any effect.
	Blocked
	// Failed means that a command or an upstream's tool ran and did not succeed. It may have done part of its work.
	Failed
	// Deferred means that the tool declined this attempt for now, as with a 429, and did nothing.
	Deferred
	// Accepted means that the tool took the call on and has not finished it, and that a look-up can follow it.
	Accepted
)

// Result is the end of one attempt. It holds no secret.
type Result struct {
	Outcome Outcome
	// Status is the tool's HTTP status, or zero if it gave none.
	Status    int
	Output    []byte
	Truncated bool
	// Rich is true if Output is the JSON of an upstream's whole result, which is more than one text.
	Rich bool
	// Source is where the output came from, if that is not the call's own.
	Source string
	// Cause says in a clause what happened: "the tool answered 500 Internal Server Error".
	Cause string
	// Lingering is true if the tool may still be at work: we or a gateway stopped waiting, or the connection broke.
	Lingering bool
	// Reference is the tool's own id for what it did, where Output is not the whole answer.
	Reference string
	// Code qualifies a success. The agent is then told the Cause too.
	Code api.Code
	// RetryAfter is how long the server asked to be left alone, or zero.
	RetryAfter time.Duration
}

// BusyError is a failed read whose server said when to try again.
type BusyError struct {
	Cause      string
	RetryAfter time.Duration
}

func (e *BusyError) Error() string { return e.Cause }

// failedRead returns a *BusyError if the server said when to try again.
func failedRead(cause string, retryAfter time.Duration) error {
	if retryAfter > 0 {
		return &BusyError{Cause: cause, RetryAfter: retryAfter}
	}
	return errors.New(cause)
}

// Inspect holds a built-in call against the world as it is now, and changes nothing.
func (e *Executor) Inspect(ctx context.Context, call calls.Call) (calls.Document, error) {
	switch {
	case call.File != nil:
		return e.inspectFile(*call.File)
	case call.Command != nil:
		return calls.Document{}, e.inspectCommand(*call.Command)
	case call.Fetch != nil:
		return calls.Document{}, e.inspectFetch(ctx, *call.Fetch)
	}
	return calls.Document{}, nil
}

// Run makes one attempt at a call. One that has an effect is sent at most once.
func (e *Executor) Run(ctx context.Context, call calls.Call, idempotencyKey string) Result {
	if err := turnOf(ctx).callErr; err != nil {
		return notSent(err)
	}
	ctx, cancel := context.WithTimeout(beginCall(ctx), call.Timeout())
	defer cancel()
	switch {
	case call.File != nil:
		return e.runFile(*call.File, call.IfMatch)
	case call.Command != nil:
		return e.runCommand(ctx, *call.Command)
	case call.Fetch != nil:
		return e.runFetch(ctx, *call.Fetch)
	case call.Stripe != nil:
		return e.runRefund(ctx, *call.Stripe, idempotencyKey)
	case call.MCP != nil:
		return e.runMCP(ctx, *call.MCP)
	}
	return e.runHTTP(ctx, call, idempotencyKey)
}
