package notify

import (
	"context"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy"
)

// minKeyBytes is the least that the standard allows.
const minKeyBytes = 24

type webhookBody struct {
	Type      string        `json:"type"`
	Timestamp time.Time     `json:"timestamp"`
	Data      webhookAction `json:"data,omitzero"`
}

// webhookAction is the part of api.Action that says how things stand. Arguments and output take a key to fetch.
type webhookAction struct {
	ID        string      `json:"id"`
	Status    api.Status  `json:"status"`
	Done      bool        `json:"done"`
	Code      api.Code    `json:"code"`
	Message   string      `json:"message"`
	Agent     string      `json:"agent"`
	Tool      string      `json:"tool"`
	Summary   string      `json:"summary,omitzero"`
	Amount    *api.Amount `json:"amount,omitzero"`
	Revision  int         `json:"revision"`
	RunID     string      `json:"run_id,omitzero"`
	CallID    string      `json:"call_id,omitzero"`
	ExpiresAt *time.Time  `json:"expires_at,omitzero"`
	ReviewURL string      `json:"review_url,omitzero"`
}

func (s *Sender) sendWebhook(ctx context.Context, hook policy.Webhook, message Message) *Failure {
	resolved, failure := s.resolve(hook.URL, hook.Secret)
	if failure != nil {
		return failure
	}
	url, secret := resolved[0], resolved[1]
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil || len(key) < minKeyBytes {
		return failf("%s must be whsec_ and at least %d bytes in base64, as from `openssl rand -base64 32`.", hook.Secret, minKeyBytes)
	}
	body, failure := encode(s.webhookBodyOf(message))
	if failure != nil {
		return failure
	}
	header, err := signed(key, message.ID, body)
	if err != nil {
		return failf("The message could not be signed: %v.", err)
	}
	return s.post(ctx, url, header, body)
}

func signed(key []byte, id string, body []byte) (http.Header, error) {
	signer, err := standardwebhooks.NewWebhookRaw(key)
	if err != nil {
		return nil, err
	}
	now, header := time.Now(), http.Header{}
	signature, err := signer.Sign(id, now, body)
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return header, err
}

func (s *Sender) webhookBodyOf(message Message) webhookBody {
	if len(message.Notices) == 0 {
		return webhookBody{Type: "test", Timestamp: time.Now().UTC()}
	}
	notice := message.Notices[0]
	a := notice.Action
	return webhookBody{Type: "action." + string(notice.Event), Timestamp: notice.At, Data: webhookAction{
		ID: a.ID, Status: a.Status, Done: a.Done, Code: a.Code, Message: a.Message, Agent: a.Agent, Tool: a.Tool, Summary: a.Summary,
		Amount: a.Amount, Revision: a.Revision, RunID: a.RunID, CallID: a.CallID, ExpiresAt: a.ExpiresAt, ReviewURL: s.cardLink(a),
	}}
}
