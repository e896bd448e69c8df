package metrics_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app/metrics"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/internal/testenv"
)

func TestEachGaugeShowsItsNumber(t *testing.T) {
	t.Parallel()
	vitals := reports.Vitals{
		Census: []reports.Headcount{
			{Tool: "a", Status: api.StatusUnknown, Actions: 2},
			{Tool: "b", Status: api.StatusUnknown, Actions: 3},
			{Tool: "b", Status: api.StatusPending, Actions: 4},
		},
		OldestPending: time.Minute, QueueLag: 7 * time.Second, SealLag: time.Second / 2, Workers: 6, Unknown: 5,
	}
	for seconds := range time.Duration(11) {
		vitals.Decisions = append(vitals.Decisions, (seconds+1)*time.Second)
	}
	handler := metrics.Handler(func(context.Context) (reports.Vitals, error) { return vitals, nil },
		func(context.Context) error { return errors.New("down") }, testenv.Logger(t))
	reply := httptest.NewRecorder()
	handler.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil))
	for _, line := range []string{
		"database_up 1", "queue_up 0", `actions{status="pending",tool="b"} 4`, "unknown_outcomes 5", "oldest_pending_seconds 60",
		"queue_lag_seconds 7", "seal_lag_seconds 0.5", "workers 6", "recent_decisions 11",
		`time_to_decision_seconds{percentile="50"} 6`, `time_to_decision_seconds{percentile="90"} 10`, `time_to_decision_seconds{percentile="100"} 11`,
	} {
		testenv.Contains(t, reply.Body.String(), "\ntwokey_"+line+"\n")
	}
}
