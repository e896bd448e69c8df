package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/canon"
)

var transport = &http.Transport{MaxIdleConnsPerHost: 1000}

// clients are the agents and reviewers of whatever serves at url, and the shop that it calls.
type clients struct {
	url  string
	shop *shop
	// keys are the agents', and tokens those of a reviewer each from support and finance.
	keys, tokens []string
}

// client never retries, so that a refusal fails the benchmark and does not hide in its times.
func (c *clients) client(credential string) *client.Client {
	made := client.New(c.url, credential)
	made.HTTP, made.RetryFor, made.WaitRetryFor = &http.Client{Transport: transport}, 0, 0
	return made
}

func (c *clients) key(agent int) string { return c.keys[agent%len(c.keys)] }

type reply struct {
	status int
	header http.Header
	body   []byte
}

// exchange makes one request, and follows no redirect.
func exchange(ctx context.Context, method, address string, header http.Header, body string) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header = header
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, text}, err
}

// fetchPage fails unless the page holds the wanted text. The session may be nil.
func fetchPage(ctx context.Context, address string, session *http.Cookie, wanted string) (took time.Duration, page string, err error) {
	header, began := http.Header{}, time.Now()
	if session != nil {
		header.Set("Cookie", session.Name+"="+session.Value)
	}
	got, err := exchange(ctx, http.MethodGet, address, header, "")
	took, page = time.Since(began), string(got.body)
	if err == nil && (got.status != http.StatusOK || !strings.Contains(page, wanted)) {
		err = fmt.Errorf("%s answered %d, and should hold %q", address, got.status, wanted)
	}
	return took, page, err
}

// post sends JSON as an agent, and returns the body of a successful answer.
func (c *clients) post(ctx context.Context, key, path, body string) ([]byte, error) {
	got, err := exchange(ctx, http.MethodPost, c.url+path, http.Header{
		"Authorization": {"Bearer " + key}, "Idempotency-Key": {rand.Text()},
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
	}, body)
	if err == nil && got.status >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s answered %d: %s", path, got.status, got.body)
	}
	return got.body, err
}

// callOf returns a submission with arguments in the manner of fmt.
func callOf(tool, arguments string, values ...any) api.Submission {
	return api.Submission{Tool: tool, Arguments: fmt.Appendf(nil, arguments, values...)}
}

// novel returns a submission that is like no other.
func novel(tool string) api.Submission { return callOf(tool, `{"n": %q}`, rand.Text()) }

// propose submits a call and waits, in the same request, until it is pending or done. It fails unless that is with the wanted status.
func (c *clients) propose(ctx context.Context, key string, submission api.Submission, want api.Status) (*api.Action, error) {
	answer, err := c.post(ctx, key, "/v1/actions?wait=60&until=pending", string(canon.Marshal(submission)))
	if err != nil {
		return nil, err
	}
	var action api.Action
	if err := json.Unmarshal(answer, &action); err != nil {
		return nil, err
	}
	return &action, requireStatus(&action, want)
}

// approve has both reviewers approve a pending action of the first agent, and sees it succeed. It returns when the last vote was sent.
func (c *clients) approve(ctx context.Context, action *api.Action) (voted time.Time, err error) {
	for _, token := range c.tokens {
		voted = time.Now()
		if _, err := c.client(token).Vote(ctx, action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest}); err != nil {
			return voted, err
		}
	}
	done, err := c.client(c.key(0)).Wait(ctx, action.ID)
	if err != nil {
		return voted, err
	}
	return voted, requireStatus(done, api.StatusSucceeded)
}

// refund takes a new order through a whole lifecycle. It returns the time
// from when the last approval was sent to when the shop got the call.
func (c *clients) refund(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	order := rand.Text()
	submission := callOf("refund_order", `{"order_id":%q,"amount":1250.5}`, order)
	submission.Reason = "It arrived broken."
	action, err := c.propose(ctx, c.key(0), submission, api.StatusPending)
	if err != nil {
		return 0, err
	}
	voted, err := c.approve(ctx, action)
	called, shopErr := c.shop.refundedAt(order)
	return called.Sub(voted), errors.Join(err, shopErr)
}

func requireStatus(action *api.Action, want api.Status) error {
	if action.Status != want {
		return fmt.Errorf("%s is %s and not %s: %s", action.ID, action.Status, want, action.Message)
	}
	return nil
}
