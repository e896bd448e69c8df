package upstream

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/twokey/twokey/internal/egress"
)

// obstacle is why an HTTP upstream did not take the last message that it was sent. The SDK's errors do not say.
type obstacle struct {
	// cause is set if there was no connection, and status if the upstream said that it was busy.
	cause   error
	status  int
	retryAt time.Time
}

// notSent is the end of a call that the obstacle kept from an upstream.
func (o obstacle) notSent(upstream string) (Answer, error) {
	trouble := "is not answering"
	switch {
	case o.cause != nil:
		trouble += ": " + o.cause.Error()
	case o.status != 0:
		trouble = fmt.Sprintf("answered %d %s", o.status, http.StatusText(o.status))
	}
	return Answer{RetryAfter: max(time.Until(o.retryAt), 0)}, fmt.Errorf("%w, since the upstream %s %s", ErrNotSent, upstream, trouble)
}

// notingObstacles returns a Send that keeps the link's obstacle up to date.
func (l *link) notingObstacles(send sender) sender {
	return func(request *http.Request) (*http.Response, error) {
		response, err := send(request)
		if request.Method != http.MethodPost || request.Context().Err() != nil {
			return response, err
		}
		var met obstacle
		switch {
		case errors.Is(err, egress.ErrNotSent):
			met.cause = err
		case err != nil:
		case response.StatusCode == http.StatusTooManyRequests, response.StatusCode == http.StatusServiceUnavailable:
			met.status, met.retryAt = response.StatusCode, time.Now().Add(egress.RetryAfter(response.Header))
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.obstacle = met
		return response, err
	}
}

func (l *link) lastObstacle() obstacle {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.obstacle
}
