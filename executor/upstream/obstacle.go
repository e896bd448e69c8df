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

// NotSentError is ErrNotSent for an upstream that could not be asked for its tools.
type NotSentError struct {
	upstream string
	obstacle obstacle
}

func (e *NotSentError) Error() string {
	trouble := "is not answering"
	switch {
	case e.obstacle.cause != nil:
		trouble += ": " + e.obstacle.cause.Error()
	case e.obstacle.status != 0:
		trouble = fmt.Sprintf("answered %d %s", e.obstacle.status, http.StatusText(e.obstacle.status))
	}
	return fmt.Sprintf("%v, since the upstream %s %s", ErrNotSent, e.upstream, trouble)
}

func (e *NotSentError) Unwrap() error { return ErrNotSent }

// RetryAfter is how much longer the upstream has asked to be left alone, or zero.
func (e *NotSentError) RetryAfter() time.Duration { return max(time.Until(e.obstacle.retryAt), 0) }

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
