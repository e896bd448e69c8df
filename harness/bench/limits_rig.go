package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/throwaway"
)

const limitsPolicy = `
version: 1
review: {allow_tokens: true}
tools:
  pay: {effects: [mutate], http: {method: POST, url: "TOOL/pay"}}
  look: {effects: [read], http: {method: POST, url: "TOOL/look"}}
  gush: {effects: [read], http: {method: POST, url: "TOOL/gush"}}
  ponder: {effects: [read], http: {method: POST, url: "TOOL/look"}}
  hang: {effects: [read], http: {method: POST, url: "TOOL/hang", timeout: 10m}}
  stare:
    effects: [read]
    targets: [{name: it, url: "TOOL/hang", key: it}]
    http: {method: POST, url: "TOOL/look"}
profiles:
  any: {tools: ["*"]}
rules:
  - {name: pay, tools: [pay], decision: ask, approvers: [{group: support}]}
  - {name: costly, tools: [ponder], when: "args.n.all(a, args.n.all(b, args.n.all(c, a + b + c >= 0)))", decision: deny}
`

// limitsMemoryCap is the most data that each program may map. Past it, Go ends the program.
const limitsMemoryCap = 768 << 20

// limitsRig is a deployment under a memory cap, in front of tools that answer, gush and hang.
type limitsRig struct {
	*throwaway.Stage
	url      string
	programs []*throwaway.Process
	// database is nil unless the trial is relayed.
	database *throwaway.Relay
	http     *http.Client

	quiet, reviewer *client.Client
	// paid has the time of each call of pay, and hanging counts the requests that hang.
	paid    chan time.Time
	hanging atomic.Int64
	// serial makes actions differ.
	serial atomic.Int64
}

// trial is one measurement, and the deployment that it needs.
type trial struct {
	distributed bool
	// relayed puts a relay before PostgreSQL, which can hang, and which slows every query.
	relayed  bool
	settings []string
	run      func(*limitsRig, context.Context, Setup) error
}

// withLimitsRig runs a trial on a fresh deployment. A program that ends before it is stopped is an error.
func withLimitsRig(ctx context.Context, setup Setup, t trial) (err error) {
	r := &limitsRig{paid: make(chan time.Time, 1), http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}}
	if r.Stage, err = throwaway.NewStage(ctx, setup.Bin, t.distributed); err != nil {
		return err
	}
	open, closeTools := context.WithCancel(ctx)
	tools := httptest.NewServer(r.tools(open))
	defer func() {
		closeTools()
		r.http.CloseIdleConnections()
		for _, program := range r.programs {
			if ended := program.Stop(); ended != nil {
				_, fatal, _ := strings.Cut(program.Output(), "fatal error")
				err = errors.Join(err, fmt.Errorf("a program did not last: %w%.1000s", ended, fatal))
			}
		}
		if r.database != nil {
			err = errors.Join(err, r.database.Close())
		}
		err = errors.Join(err, r.Close())
		tools.Close()
	}()
	r.Env = append(r.Env, t.settings...)
	if err := os.WriteFile(filepath.Join(r.Dir, "twokey.yaml"), []byte(strings.ReplaceAll(limitsPolicy, "TOOL", tools.URL)), 0o600); err != nil {
		return err
	}
	if err := r.start(ctx, t.relayed); err != nil {
		return err
	}
	return t.run(r, ctx, setup)
}

func (r *limitsRig) start(ctx context.Context, relayed bool) (err error) {
	if relayed {
		if r.database, err = throwaway.NewRelay(ctx, r.Postgres.URL); err != nil {
			return err
		}
		r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+r.database.URL)
	}
	server, err := r.StartServer(ctx)
	if err != nil {
		return err
	}
	r.url, r.programs = server.URL, append(r.programs, server.Process)
	if r.Redis != nil {
		worker, err := r.StartWorker(ctx)
		if err != nil {
			return err
		}
		r.programs = append(r.programs, worker)
	}
	for _, program := range r.programs {
		limit := exec.CommandContext(ctx, "prlimit", "--pid", fmt.Sprint(program.PID()), fmt.Sprint("--data=", limitsMemoryCap))
		if output, err := limit.CombinedOutput(); err != nil {
			return fmt.Errorf("prlimit: %w\n%s", err, output)
		}
	}
	token, err := r.AddReviewer(ctx, "reviewer@example.com", "support")
	if err != nil {
		return err
	}
	key, err := r.AddAgent(ctx, "quiet", "any")
	r.quiet, r.reviewer = r.client(key), r.client(token)
	return err
}

func (r *limitsRig) client(credential string) *client.Client {
	c := client.New(r.url, credential)
	c.HTTP = r.http
	return c
}

func (r *limitsRig) tools(open context.Context) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("/look", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("/pay", func(http.ResponseWriter, *http.Request) { r.paid <- time.Now() })
	routes.HandleFunc("/gush", func(w http.ResponseWriter, _ *http.Request) {
		for piece := []byte(strings.Repeat("x", 1<<16)); open.Err() == nil; {
			if _, err := w.Write(piece); err != nil {
				return
			}
		}
	})
	routes.HandleFunc("/hang", func(http.ResponseWriter, *http.Request) {
		r.hanging.Add(1)
		<-open.Done()
	})
	return routes
}

// call returns a submission that is like no other.
func (r *limitsRig) call(tool string) api.Submission {
	return api.Submission{Tool: tool, Arguments: jsontext.Value(fmt.Sprintf(`{"serial": %d}`, r.serial.Add(1)))}
}

// approvalToCall takes one action of the quiet agent through, and returns the time from sending the vote to the tool's call.
func (r *limitsRig) approvalToCall(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	action, err := r.quiet.Submit(ctx, r.call("pay"), "")
	if err == nil {
		action, err = r.quiet.WaitParked(ctx, action.ID)
	}
	if err != nil {
		return 0, err
	}
	sent := time.Now()
	if _, err := r.reviewer.Vote(ctx, action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest}); err != nil {
		return 0, err
	}
	select {
	case called := <-r.paid:
		return called.Sub(sent), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("an approved action was not called: %w", ctx.Err())
	}
}
