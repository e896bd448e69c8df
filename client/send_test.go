package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

// gateway stands for whatever is in front of the server. It opens no socket, so that synctest's clock can drive it.
// It answers with each of statuses and then always with the last, where 0 is a broken connection.
type gateway struct {
	statuses   []int
	retryAfter string
	attempts   []time.Time
}

func (g *gateway) RoundTrip(*http.Request) (*http.Response, error) {
	status := g.statuses[min(len(g.attempts), len(g.statuses)-1)]
	if g.attempts = append(g.attempts, time.Now()); status == 0 {
		return nil, errors.New("connection reset")
	}
	reply := httptest.NewRecorder()
	reply.Header().Set("Retry-After", g.retryAfter)
	reply.Header().Set("Location", "/elsewhere")
	reply.WriteHeader(status)
	fmt.Fprint(reply, `{"id": "act_1", "done": true}`)
	return reply.Result(), nil
}

func (g *gateway) client() *Client {
	c := New("http://twokey.invalid", "key")
	c.HTTP = &http.Client{Transport: g}
	return c
}

func TestOnlyAPassingFailureIsRetried(t *testing.T) {
	t.Parallel()
	for first, want := range map[int]int{0: 2, 429: 2, 502: 2, 503: 2, 504: 2, 301: 1, 401: 1, 409: 1, 422: 1, 500: 1} {
		synctest.Test(t, func(t *testing.T) {
			g := &gateway{statuses: []int{first, 200}}
			_, err := g.client().Submit(t.Context(), api.Submission{Tool: "pay"}, "")
			if len(g.attempts) != want || (err == nil) != (want == 2) || errors.Is(err, ErrUnconfirmed) != (first == 500) {
				t.Errorf("after a %d: got %d attempts and %v, want %d", first, len(g.attempts), err, want)
			}
		})
	}
}

func TestOnlyWhatIsSafeToRepeatIsRetried(t *testing.T) {
	t.Parallel()
	type call = func(context.Context, *Client) error
	for want, calls := range map[int]map[string]call{
		1: {
			"edit":        func(ctx context.Context, c *Client) error { return errOf(c.Edit(ctx, "a", api.Edit{})) },
			"withdraw":    func(ctx context.Context, c *Client) error { return errOf(c.Withdraw(ctx, "a")) },
			"resolve":     func(ctx context.Context, c *Client) error { return errOf(c.Resolve(ctx, "a", api.Resolution{})) },
			"unnamed run": func(ctx context.Context, c *Client) error { return errOf(c.OpenRun(ctx, api.RunRequest{})) },
		},
		2: {
			"vote":      func(ctx context.Context, c *Client) error { return errOf(c.Vote(ctx, "a", api.Ballot{})) },
			"cancel":    func(ctx context.Context, c *Client) error { return errOf(c.Cancel(ctx, "a")) },
			"named run": func(ctx context.Context, c *Client) error { return errOf(c.OpenRun(ctx, api.RunRequest{Name: "r"})) },
			"stop":      func(ctx context.Context, c *Client) error { return errOf(c.StopRun(ctx, "r", "")) },
			"get":       func(ctx context.Context, c *Client) error { return errOf(c.Get(ctx, "a")) },
		},
	} {
		for name, call := range calls {
			synctest.Test(t, func(t *testing.T) {
				for first, want := range map[int]int{0: want, 503: want, 429: 2} {
					g := &gateway{statuses: []int{first, 200}}
					if err := call(t.Context(), g.client()); len(g.attempts) != want || errors.Is(err, ErrUnconfirmed) != (want == 1) {
						t.Errorf("%s after a %d: got %d attempts and %v, want %d", name, first, len(g.attempts), err, want)
					}
				}
			})
		}
	}
}

func errOf[Reply any](_ Reply, err error) error { return err }

func TestRetriesBackOffAndEnd(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := &gateway{statuses: []int{0}}
		c := g.client()
		_, err := c.Wait(t.Context(), "act_1")
		testenv.Contains(t, fmt.Sprint(err), "connection reset")
		if spent := time.Since(g.attempts[0]); spent > c.WaitRetryFor || spent < c.WaitRetryFor-maxBackOff {
			t.Errorf("it gave up after %s, want just under %s", spent, c.WaitRetryFor)
		}
		pauses := map[time.Duration]bool{}
		for i, most := 1, firstBackOff; i < len(g.attempts); i, most = i+1, min(2*most, maxBackOff) {
			pause := g.attempts[i].Sub(g.attempts[i-1])
			if pauses[pause] = true; pause < most/2 || pause > most {
				t.Errorf("pause %d is %s, want %s to %s", i, pause, most/2, most)
			}
		}
		testenv.Less(t, len(g.attempts)/2, len(pauses)) // They are jittered.
	})
}

func TestRetryAfterIsObeyedOrHandedOn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		for _, after := range []string{time.Now().Add(3 * time.Second).UTC().Format(http.TimeFormat), "3"} {
			g := &gateway{statuses: []int{503, 200}, retryAfter: after}
			testenv.Must(t, errOf(g.client().Get(t.Context(), "act_1")))
			testenv.Equal(t, g.attempts[1].Sub(g.attempts[0]).Truncate(time.Second), 3*time.Second)
		}
		g := &gateway{statuses: []int{429, 200}, retryAfter: "3600"}
		problem, _ := errors.AsType[*api.Problem](errOf(g.client().Get(t.Context(), "act_1")))
		testenv.Equal(t, problem.RetryAfter, time.Hour)
		testenv.Equal(t, time.Since(g.attempts[0]), 0)
	})
}

func TestAnUnansweredSubmissionKeepsItsKeyWhateverEndsIt(t *testing.T) {
	t.Parallel()
	for cause, statuses := range map[string][]int{"401": {0, 401}, "deadline exceeded": {0}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := (&gateway{statuses: statuses}).client().Submit(ctx, api.Submission{Tool: "pay"}, "")
			interrupted, _ := errors.AsType[*InterruptedError](err)
			testenv.Equal(t, len(interrupted.IdempotencyKey), len("auto-")+26)
			testenv.Equal(t, interrupted.IdempotencyKey[:5], "auto-")
			testenv.Contains(t, err.Error(), cause, interrupted.IdempotencyKey)
		})
	}
}

func TestAMistakeInTheSettingsIsNotSent(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]*Client{"must be a URL": New("twokey.invalid:8080", "key"), "control character": New("http://twokey.invalid", "k\ney")} {
		g := &gateway{statuses: []int{200}}
		c.HTTP = &http.Client{Transport: g}
		testenv.Contains(t, fmt.Sprint(errOf(c.Wait(t.Context(), "act_1"))), cause)
		testenv.Equal(t, len(g.attempts), 0)
	}
}
