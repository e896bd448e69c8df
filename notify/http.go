package notify

import (
	"bytes"
	"context"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const longestRetryAfter = 24 * time.Hour

// errorWord is all that is quoted of an answer, such as Slack's channel_is_archived. A page might repeat the URL.
var errorWord = regexp.MustCompile(`^[a-z]{1,20}(_[a-z]{1,20}){1,4}$`)

func encode[Body any](body Body) ([]byte, *Failure) {
	encoded, err := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, &Failure{Cause: "The message could not be written as JSON.", Permanent: true}
	}
	return encoded, nil
}

// post follows no redirect, and takes only a 2xx answer for success.
func (s *Sender) post(ctx context.Context, url string, header http.Header, body []byte) *Failure {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSpace(url), bytes.NewReader(body))
	if err != nil || request.URL.Host == "" || (request.URL.Scheme != "https" && request.URL.Scheme != "http") {
		return failf("With its secrets filled in, the channel's url is not an http:// or https:// URL.")
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"twokey"}}
	maps.Copy(request.Header, header)
	answer, err := s.client.SendOnce(request)
	if err != nil {
		cause, _ := connectionFault(err)
		return &Failure{Cause: cause}
	}
	if answer.Status/100 == 2 {
		return nil
	}
	status := strings.TrimSpace(strconv.Itoa(answer.Status) + " " + http.StatusText(answer.Status))
	if word := strings.TrimSpace(string(answer.Body)); errorWord.MatchString(word) && !strings.Contains(url, word) {
		status += ": " + word
	}
	return &Failure{Cause: "The server answered " + status + ".", Permanent: answer.Status == http.StatusGone, RetryAfter: retryAfter(answer.Header)}
}

// retryAfter reads the header in either of its forms, seconds or a date.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, longestRetryAfter)
	}
	if date, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(date), 0), longestRetryAfter)
	}
	return 0
}
