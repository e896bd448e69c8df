package auth_test

import (
	"context"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

const (
	ana      = "ana@example.com"
	bob      = "bob@example.com"
	password = "correct horse battery"
	// The addresses are only labels: nothing connects to them.
	home     = "192.0.2.1"
	stranger = "192.0.2.66"
)

var (
	operator = auth.Operator()
	reviewer = []models.Role{models.RoleReviewer}
)

type fixture struct {
	*auth.Directory
	t   *testing.T
	db  *models.DB
	log *audit.Log
}

func each(t *testing.T, test func(t *testing.T, f fixture)) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		keys, err := keyring.New(testenv.Secret)
		testenv.Must(t, err)
		log, err := audit.New(db, keys, "test")
		testenv.Must(t, err)
		test(t, fixture{Directory: auth.New(db, log), t: t, db: db, log: log})
	})
}

// must returns the secret from a call that has to succeed.
func (f fixture) must(secret string, err error) string {
	f.t.Helper()
	testenv.Must(f.t, err)
	return secret
}

func (f fixture) add(email string) {
	f.t.Helper()
	f.must(f.AddPerson(f.t.Context(), operator, auth.NewPerson{Email: email, Roles: reviewer, Password: new(password)}))
}

func (f fixture) addInvited(email string) (invitation string) {
	f.t.Helper()
	return f.must(f.AddPerson(f.t.Context(), operator, auth.NewPerson{Email: email, Roles: reviewer}))
}

func (f fixture) signIn(email string) (session string) {
	f.t.Helper()
	return f.must(f.SignIn(f.t.Context(), email, password, home))
}

// Session also checks that Sessions agrees, whatever a test has done to the session.
func (f fixture) Session(ctx context.Context, secret string) (auth.Caller, error) {
	f.t.Helper()
	callers, err := f.Sessions(ctx, []string{"unknown", secret})
	testenv.Must(f.t, err)
	caller, err := f.Directory.Session(ctx, secret)
	if got, found := callers[secret]; found != (err == nil) || (found && !reflect.DeepEqual(got, caller)) {
		f.t.Errorf("Sessions has %+v, and Session %+v, %v", callers, caller, err)
	}
	return caller, err
}

func (f fixture) caller(session string) auth.Caller {
	f.t.Helper()
	caller, err := f.Session(f.t.Context(), session)
	testenv.Must(f.t, err)
	return caller
}

// pass makes everything stored older, since the database's clock cannot be set.
func (f fixture) pass(d time.Duration) {
	f.t.Helper()
	dbtest.Exec(f.t, f.db, "UPDATE credentials SET expires_at = expires_at - ? WHERE expires_at > 0", d.Microseconds())
	dbtest.Exec(f.t, f.db, "UPDATE sign_in_attempts SET at = at - ?", d.Microseconds())
}

func (f fixture) history() []string {
	f.t.Helper()
	events, err := f.log.Events(f.t.Context(), audit.Query{Limit: 100})
	testenv.Must(f.t, err)
	lines := make([]string, len(events))
	for i, event := range events {
		lines[i] = event.Type + " " + event.Actor + " " + string(event.Details)
	}
	return lines
}

const ok api.ProblemCode = "ok"

// code names how a call ended. An error that is not a problem shows as its text.
func code[T any](_ T, err error) api.ProblemCode {
	if err == nil {
		return ok
	}
	if known := api.ProblemCodeOf(err); known != "" {
		return known
	}
	return api.ProblemCode(err.Error())
}

// race makes calls all at once, and counts how they ended.
func race(calls int, call func(n int) api.ProblemCode) map[api.ProblemCode]int {
	codes := make([]api.ProblemCode, calls)
	var group sync.WaitGroup
	for n := range calls {
		group.Go(func() { codes[n] = call(n) })
	}
	group.Wait()
	counts := map[api.ProblemCode]int{}
	for _, c := range codes {
		counts[c]++
	}
	return counts
}
