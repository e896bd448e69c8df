package bench

import (
	"context"
	"crypto/rand"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/libtnb/sqlite"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/throwaway"
)

//go:embed office.yaml
var officePolicy []byte

const (
	officeAgents = 4
	// officeReference is the tool's id for every refund.
	officeReference = "re_officereference"
)

// office is a deployment that people work in, with its database open for filling.
type office struct {
	*throwaway.Stage
	name, secret string
	db           *sql.DB

	// These are set while it runs.
	url       string
	processes []*throwaway.Process
	agentKeys []string
}

// inEachOffice runs a benchmark on a started deployment of each kind.
func inEachOffice(ctx context.Context, setup Setup, measure func(*office) error) error {
	tool := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"status": "delivered", "refund_id": %q, "note": %q}`, officeReference, strings.Repeat("All is well. ", 20))
	}))
	defer tool.Close()
	for _, name := range []string{"PostgreSQL", "SQLite"} {
		stage, err := throwaway.NewStage(ctx, setup.Bin, name == "PostgreSQL")
		if err != nil {
			return err
		}
		o := &office{Stage: stage, name: name, secret: rand.Text() + rand.Text()}
		if err = o.open(ctx, tool.URL); err == nil {
			err = errors.Join(measure(o), o.db.Close())
		}
		if err := errors.Join(err, stage.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (o *office) open(ctx context.Context, toolURL string) (err error) {
	data := filepath.Join(o.Dir, "data")
	o.Env = append(o.Env, "OFFICE_URL="+toolURL, "TWOKEY_SECRET="+o.secret, "TWOKEY_DATA_DIR="+data)
	if err := errors.Join(os.WriteFile(filepath.Join(o.Dir, "twokey.yaml"), officePolicy, 0o600), o.start(ctx)); err != nil {
		return err
	}
	for i := range officeAgents {
		key, err := o.AddAgent(ctx, fmt.Sprint("bot-", i), "support")
		if err != nil {
			return err
		}
		o.agentKeys = append(o.agentKeys, key)
	}
	if o.Postgres != nil {
		o.db, err = sql.Open("pgx", o.Postgres.URL+"&synchronous_commit=off")
	} else {
		o.db, err = sql.Open(sqlite.DriverName, "file:"+app.DatabaseFile(data)+"?_pragma=busy_timeout(60000)&_pragma=cache_size(-500000)&_pragma=synchronous(0)")
	}
	return err
}

func (o *office) start(ctx context.Context, serverArgs ...string) error {
	server, err := o.StartServer(ctx, serverArgs...)
	if err != nil {
		return err
	}
	if o.url, o.processes = server.URL, []*throwaway.Process{server.Process}; o.Postgres == nil {
		return nil
	}
	worker, err := o.StartWorker(ctx)
	o.processes = append(o.processes, worker)
	return err
}

// stop leaves the database running.
func (o *office) stop() error { return o.Deployment.Close() }

func (o *office) agent(n int) *client.Client { return client.New(o.url, o.agentKeys[n%officeAgents]) }

func officeRefund(order, dollars int, currency string) api.Submission {
	return api.Submission{Tool: "refund", Arguments: fmt.Appendf(nil, `{"order": "%d", "amount": %d, "currency": %q}`, order, dollars, currency)}
}

// park submits an action, and returns it once it is pending or done. It fails unless that is with the wanted status.
func (o *office) park(ctx context.Context, agent int, submission api.Submission, want api.Status) (*api.Action, error) {
	action, err := o.agent(agent).Submit(ctx, submission, "")
	if err != nil {
		return nil, err
	}
	if action, err = o.agent(agent).WaitParked(ctx, action.ID); err == nil && action.Status != want {
		err = fmt.Errorf("an action should be %s: %s", want, canon.Marshal(action))
	}
	return action, err
}

// backlog leaves some refunds pending with support, and returns their ids.
func (o *office) backlog(ctx context.Context, size int) (ids []string, err error) {
	for i := range size {
		action, err := o.park(ctx, i, officeRefund(9_500_000+i, 200+i, "USD"), api.StatusPending)
		if err != nil {
			return nil, err
		}
		ids = append(ids, action.ID)
	}
	return ids, nil
}

// signIn adds a person, and returns their session's cookie.
func (o *office) signIn(ctx context.Context, email string, access ...string) (*http.Cookie, error) {
	password := rand.Text()
	if _, err := o.Twokey(ctx, password+"\n", append([]string{"user", "add", email, "--password-stdin"}, access...)...); err != nil {
		return nil, err
	}
	form := url.Values{"email": {email}, "password": {password}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, o.url+"/signin", strings.NewReader(form))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if err := response.Body.Close(); err != nil || len(response.Cookies()) == 0 {
		return nil, errors.Join(err, fmt.Errorf("signing in got %s", response.Status))
	}
	return response.Cookies()[0], nil
}

// fetchPage fails unless the page holds the wanted text. The session may be nil.
func fetchPage(ctx context.Context, address string, session *http.Cookie, wanted string) (took time.Duration, page string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, "", err
	}
	if session != nil {
		request.AddCookie(session)
	}
	began := time.Now()
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	body, err := io.ReadAll(response.Body)
	took, page = time.Since(began), string(body)
	if err = errors.Join(err, response.Body.Close()); err == nil && (response.StatusCode != http.StatusOK || !strings.Contains(page, wanted)) {
		err = fmt.Errorf("%s answered %s, and should hold %q", address, response.Status, wanted)
	}
	return took, page, err
}

func pauseFor(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// inTurn stops at the first step that fails.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
