package egress_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/testenv"
)

func serve(t *testing.T, handler http.HandlerFunc) (*egress.Client, string) {
	server, client := httptest.NewServer(handler), egress.New()
	t.Cleanup(server.Close)
	t.Cleanup(client.Close)
	return client, server.URL
}

func request(t *testing.T, method, url, body string) *http.Request {
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	testenv.Must(t, err)
	return r
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	t.Parallel()
	var seen atomic.Int32
	client, url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		seen.Add(1)
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	for _, send := range []func(*http.Request) (egress.Answer, error){client.Read, client.SendOnce} {
		answer, err := send(request(t, http.MethodGet, url, ""))
		testenv.Must(t, err)
		testenv.Equal(t, answer.Status, http.StatusTemporaryRedirect)
		testenv.Equal(t, seen.Swap(0), 1)
	}
}

func TestAnswerIsCapped(t *testing.T) {
	t.Parallel()
	for size, truncated := range map[int]bool{egress.MaxAnswer: false, egress.MaxAnswer + 1: true} {
		client, url := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", size)) })
		answer, err := client.Read(request(t, http.MethodGet, url, ""))
		testenv.Must(t, err)
		testenv.Equal(t, len(answer.Body), egress.MaxAnswer)
		testenv.Equal(t, answer.Truncated, truncated)
	}
}

func TestBodyThatBreaksOffKeepsItsStatus(t *testing.T) {
	t.Parallel()
	client, url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		fmt.Fprint(w, "half")
	})
	answer, err := client.SendOnce(request(t, http.MethodPost, url, ""))
	testenv.Must(t, err)
	answer.Header = nil
	testenv.Equal(t, answer, egress.Answer{Status: http.StatusOK, Body: []byte("half"), Truncated: true})
}

func TestDroppedRequestIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for _, body := range []string{"", `{"amount":5}`} {
		var dropped atomic.Int32
		client, url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
			if got, _ := io.ReadAll(r.Body); r.URL.Path == "/drop" && string(got) == body {
				dropped.Add(1)
				panic(http.ErrAbortHandler)
			}
		})
		// net/http repeats only on a reused connection, so give it the chance to keep one.
		for _, send := range []func(*http.Request) (egress.Answer, error){client.Read, client.SendOnce} {
			_, err := send(request(t, http.MethodPost, url, body))
			testenv.Must(t, err)
		}
		refund := request(t, http.MethodPost, url+"/drop", body)
		refund.Header.Set("Idempotency-Key", "act_1")
		_, err := client.SendOnce(refund)
		testenv.True(t, err != nil && !errors.Is(err, egress.ErrNotSent))
		testenv.Equal(t, dropped.Load(), 1)
	}
}

func TestReadOutlivesADeadConnection(t *testing.T) {
	t.Parallel()
	var seen atomic.Int32
	client, url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		testenv.Equal(t, r.Header.Values("Idempotency-Key"), nil)
		if seen.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	})
	for range 2 {
		_, err := client.Read(request(t, http.MethodPost, url, "{}"))
		testenv.Must(t, err)
	}
	testenv.Equal(t, seen.Load(), 3)
}

func TestRequestThatNeverLeftSaysSoWithoutItsURL(t *testing.T) {
	t.Parallel()
	client, url := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the request arrived") })
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := client.SendOnce(request(t, http.MethodPost, url+"/?key=hunter2", "").WithContext(ctx))
	testenv.ErrorIs(t, err, egress.ErrNotSent)
	testenv.Lacks(t, err.Error(), "hunter2")
}

func TestSwitchOfProtocolDoesNotHoldTheCaller(t *testing.T) {
	t.Parallel()
	client, url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "Upgrade")
		w.Header().Set("Upgrade", "endless")
		w.WriteHeader(http.StatusSwitchingProtocols)
		if err := http.NewResponseController(w).Flush(); err != nil {
			t.Error(err)
		}
		<-t.Context().Done()
	})
	var status atomic.Int64
	upgrade := request(t, http.MethodPost, url, "")
	go func() {
		answer, _ := client.SendOnce(upgrade)
		status.Store(int64(answer.Status))
	}()
	testenv.Eventually(t, "the call returns", func() bool { return status.Load() == http.StatusSwitchingProtocols })
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	const month = 30 * 24 * time.Hour
	for value, want := range map[string]time.Duration{
		"30": 30 * time.Second, "1.5": 1500 * time.Millisecond, "99999999999999999999": month,
		"": 0, "0": 0, "-5": 0, "NaN": 0, "soon": 0,
		"Wed, 21 Oct 2015 07:30:00 GMT": 2 * time.Minute, "Wed, 21 Oct 2015 07:00:00 GMT": 0, "Fri, 31 Dec 9999 23:59:59 GMT": month,
	} {
		testenv.Equal(t, egress.RetryAfter(http.Header{"Retry-After": {value}, "Date": {"Wed, 21 Oct 2015 07:28:00 GMT"}}), want)
	}
	byOurClock := egress.RetryAfter(http.Header{"Retry-After": {time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)}})
	testenv.Less(t, time.Hour-testenv.Patience, byOurClock)
	testenv.AtMost(t, byOurClock, time.Hour)
}
