package auth_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestSessionExpiresAndTokenDoesNot(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		session, token := f.signIn(ana), f.must(f.CreateToken(ctx, operator, ana))
		f.pass(auth.SessionLifetime - time.Hour)
		testenv.Equal(t, f.caller(session).Via, models.CredentialSession)
		f.pass(time.Hour)
		testenv.Equal(t, code(f.Session(ctx, session)), api.ProblemUnauthenticated)
		f.signIn(ana) // This clears out expired credentials.
		testenv.Equal(t, code(f.Bearer(ctx, token)), ok)
	})
}

func TestSignOutEndsOnlyTheCallersOwnSession(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		f.add(bob)
		laptop, phone, colleague, token := f.signIn(ana), f.signIn(ana), f.signIn(bob), f.must(f.CreateToken(ctx, operator, ana))
		caller := f.caller(laptop)
		for _, secret := range []string{laptop, colleague, token} {
			testenv.Must(t, f.SignOut(ctx, caller, secret))
		}
		testenv.Equal(t, code("", f.SignOut(ctx, auth.Caller{}, phone)), api.ProblemUnauthenticated)
		testenv.Equal(t,
			[]api.ProblemCode{code(f.Session(ctx, laptop)), code(f.Session(ctx, phone)), code(f.Session(ctx, colleague)), code(f.Bearer(ctx, token))},
			[]api.ProblemCode{api.ProblemUnauthenticated, ok, ok, ok})
	})
}

func TestFailedSignInsAllGetOneAnswer(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.add(ana)
		f.add(bob)
		f.addInvited("invited@example.com")
		testenv.Equal(t, code(f.Disable(t.Context(), operator, bob)), ok)
		for _, c := range []struct{ email, password, address string }{
			{ana, "wrong", home}, {bob, password, home}, {"nobody@example.com", password, home},
			{"invited@example.com", "", home}, {ana + "\x00\xff", "\x00\xff", "\x00\xff"},
		} {
			session, err := f.SignIn(t.Context(), c.email, c.password, c.address)
			problem, _ := errors.AsType[*api.Problem](err)
			testenv.Equal(t, problem, api.Problemf(api.ProblemUnauthenticated, "The e-mail address or the password is wrong."))
			testenv.Equal(t, session, "")
		}
	})
}

func TestParallelGuessesStopAtTheLimitAndLockNoOneElseOut(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.add(ana)
		spellings := []string{ana, " ANA@example.com"}
		testenv.Equal(t, race(60, func(n int) api.ProblemCode { return code(f.SignIn(ctx, spellings[n%2], "wrong", stranger)) }),
			map[api.ProblemCode]int{api.ProblemUnauthenticated: 5, api.ProblemThrottled: 55})
		f.signIn(ana)
		testenv.Equal(t, code(f.SignIn(ctx, ana, password, stranger)), api.ProblemThrottled)
		f.pass(auth.ThrottleWindow)
		testenv.Equal(t, code(f.SignIn(ctx, ana, password, stranger)), ok)
	})
}

// failed tries once, and stores that failure as often as asked, which spares hashing as many passwords.
func (f fixture) failed(email, address string, times int, vary func(*models.SignInAttempt, int)) {
	f.t.Helper()
	testenv.Equal(f.t, code(f.SignIn(f.t.Context(), email, "wrong", address)), api.ProblemUnauthenticated)
	last, err := models.Find[models.SignInAttempt](f.db.Read(f.t.Context()).Order("at DESC"))
	testenv.Must(f.t, err)
	more := make([]models.SignInAttempt, times-1)
	for n := range more {
		more[n] = *last
		if vary != nil {
			vary(&more[n], n)
		}
	}
	testenv.Must(f.t, f.db.Write(f.t.Context(), func(tx *models.Tx) error { return tx.Create(more).Error }))
}

func TestSuccessForgivesEarlierFailures(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.add(ana)
		for range 2 {
			f.failed(ana, home, 4, nil)
			testenv.Equal(t, code(f.SignIn(t.Context(), ana, password, home)), ok)
		}
	})
}

func TestOneHostCannotDodgeTheLimitByItsAddress(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		for address, alias := range map[string]string{"2001:db8::1": "2001:db8::ffff:2", stranger: "::ffff:" + stranger} {
			f.failed(ana, address, 5, nil)
			testenv.Equal(t, code(f.SignIn(t.Context(), ana, password, alias)), api.ProblemThrottled)
		}
	})
}

func TestSpreadOutGuessesAreThrottledToo(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.failed(ana, home, 50, func(a *models.SignInAttempt, n int) { a.Address = fmt.Sprint("host", n) })
		testenv.Equal(t, code(f.SignIn(t.Context(), ana, password, "a fresh host")), api.ProblemThrottled)

		f.failed(bob, stranger, 100, func(a *models.SignInAttempt, n int) { a.Account = fmt.Sprint("account", n) })
		testenv.Equal(t, code(f.SignIn(t.Context(), "fresh@example.com", password, stranger)), api.ProblemThrottled)
	})
}
