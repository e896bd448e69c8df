package notifytest

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/twokey/twokey/internal/testenv"
)

// SecretPath ends a receiver's URL, as a token ends Slack's.
const SecretPath = "/services/T0/B0/the-slack-token"

// Post is one that arrived, whatever it was answered.
type Post struct {
	ID, Body string
	// Verified is true if the Standard Webhooks library accepts it under WebhookSecret.
	Verified bool
}

// Receiver takes posts, as Slack or a webhook's owner would.
type Receiver struct {
	URL    string
	answer atomic.Pointer[http.HandlerFunc]
	posts  inbox[Post]
}

// NewReceiver starts a receiver that answers 200.
func NewReceiver(t *testing.T) *Receiver {
	verifier, err := standardwebhooks.NewWebhook(WebhookSecret)
	testenv.Must(t, err)
	r := &Receiver{}
	r.Answer(http.StatusOK, "")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // One that is cut short fails to verify.
		answer := *r.answer.Load()
		r.posts.add(Post{ID: request.Header.Get("Webhook-Id"), Body: string(body), Verified: verifier.Verify(body, request.Header) == nil})
		answer(w, request)
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL + SecretPath
	return r
}

// Handle sets how later posts are answered.
func (r *Receiver) Handle(answer http.HandlerFunc) { r.answer.Store(&answer) }

// Answer is Handle for a status, and a Retry-After header that may be empty.
func (r *Receiver) Answer(status int, retryAfter string) {
	r.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(status)
	})
}

// Take returns the posts that have come since the last call.
func (r *Receiver) Take() []Post { return r.posts.take() }

type inbox[Item any] struct {
	sync.Mutex
	items []Item
}

func (i *inbox[Item]) add(item Item) {
	i.Lock()
	defer i.Unlock()
	i.items = append(i.items, item)
}

func (i *inbox[Item]) take() (items []Item) {
	i.Lock()
	defer i.Unlock()
	items, i.items = i.items, nil
	return items
}
