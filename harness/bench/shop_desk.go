package bench

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/throwaway"
)

//go:embed shop.yaml
var refundPolicy []byte

// refundDesk is a running deployment with a shop, an agent, and a reviewer each from support and finance.
type refundDesk struct {
	*throwaway.Stage
	// programs is the server, and then the worker if there is one.
	programs   []*throwaway.Process
	shopServer *httptest.Server
	refundClients
}

// refundClients is an agent and two reviewers of whatever serves at url, and the shop that it pays from.
type refundClients struct {
	url, key  string
	shop      *tillShop
	http      *http.Client
	agent     *client.Client
	reviewers []*client.Client
}

func newRefundClients() refundClients {
	return refundClients{
		shop: &tillShop{refunds: map[string][]time.Time{}},
		http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: lifecycleClients}},
	}
}

func openRefundDesk(ctx context.Context, bin string, distributed bool) (*refundDesk, error) {
	stage, err := throwaway.NewStage(ctx, bin, distributed)
	if err != nil {
		return nil, err
	}
	d := &refundDesk{Stage: stage, refundClients: newRefundClients()}
	d.shopServer = httptest.NewServer(d.shop.handler())
	d.Env = append(d.Env, "SHOP_URL="+d.shopServer.URL, "SHOP_TOKEN="+rand.Text(), "TWOKEY_METRICS_LISTEN=127.0.0.1:0")
	if err := d.start(ctx); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func (d *refundDesk) start(ctx context.Context) error {
	if err := os.WriteFile(filepath.Join(d.Dir, "twokey.yaml"), refundPolicy, 0o600); err != nil {
		return err
	}
	server, err := d.StartServer(ctx)
	if err != nil {
		return err
	}
	d.programs, d.url = []*throwaway.Process{server.Process}, server.URL
	if d.Postgres != nil {
		worker, err := d.StartWorker(ctx)
		if err != nil {
			return err
		}
		d.programs = append(d.programs, worker)
	}
	for _, group := range []string{"support", "finance"} {
		token, err := d.AddReviewer(ctx, group+"@example.com", group)
		if err != nil {
			return err
		}
		d.reviewers = append(d.reviewers, d.client(token))
	}
	d.key, err = d.AddAgent(ctx, "support-bot", "support")
	d.agent = d.client(d.key)
	return err
}

// client never retries, so that a refusal fails the benchmark and does not hide in its times.
func (d *refundClients) client(credential string) *client.Client {
	c := client.New(d.url, credential)
	c.HTTP, c.RetryFor, c.WaitRetryFor = d.http, 0, 0
	return c
}

func (d *refundDesk) close() error {
	defer d.shopServer.Close()
	return d.Close()
}

// fetch sends a request as the agent, and returns the body of a successful answer.
func (d *refundClients) fetch(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+d.key)
	request.Header.Set("Idempotency-Key", rand.Text())
	response, err := d.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, answer)
	}
	return answer, err
}

// propose submits a call and waits, in the same request, until it is parked or done.
func (d *refundClients) propose(ctx context.Context, submission string, want api.Status) (action api.Action, err error) {
	answer, err := d.fetch(ctx, http.MethodPost, d.url+"/v1/actions?wait=30&until=pending", submission)
	if err == nil {
		err = json.Unmarshal(answer, &action)
	}
	if err != nil {
		return action, err
	}
	return action, requireStatus(&action, want)
}

// refund takes a new order through a whole lifecycle. It returns the time
// from when the last approval was sent to when the shop got the call.
func (d *refundClients) refund(ctx context.Context) (time.Duration, error) {
	order := rand.Text()
	action, err := d.propose(ctx,
		`{"tool":"refund_order","arguments":{"order_id":"`+order+`","amount":1250.5},"reason":"It arrived broken."}`, api.StatusPending)
	if err != nil {
		return 0, err
	}
	var voted time.Time
	for _, reviewer := range d.reviewers {
		voted = time.Now()
		if _, err := reviewer.Vote(ctx, action.ID, api.Ballot{Vote: api.Approve, ReviewDigest: action.ReviewDigest}); err != nil {
			return 0, err
		}
	}
	done, err := d.agent.Wait(ctx, action.ID)
	if err != nil {
		return 0, err
	}
	called, err := d.shop.refundedAt(order)
	return called.Sub(voted), errors.Join(requireStatus(done, api.StatusSucceeded), err)
}

func requireStatus(action *api.Action, want api.Status) error {
	if action.Status != want {
		return fmt.Errorf("%s is %s and not %s: %s", action.ID, action.Status, want, action.Message)
	}
	return nil
}
