package notify

import (
	"bytes"
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy"
)

// minKeyBytes is the least that the standard allows.
const minKeyBytes = 24

type webhookBody struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	// Data is a webhookAction or a webhookCheckpoint. A test has none.
	Data any `json:"data,omitzero"`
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
	if message.Checkpoint != "" {
		return webhookBody{Type: "audit.checkpoint", Timestamp: time.Now().UTC(), Data: webhookCheckpoint{message.Checkpoint}}
	}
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

type slackMessage struct {
	// Text is what a phone shows. Slack reads it as markup, so it holds only our own words.
	Text        string       `json:"text"`
	Blocks      []slackBlock `json:"blocks"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
}

type slackBlock struct {
	Type     string      `json:"type"`
	Text     *slackText  `json:"text,omitzero"`
	Elements []slackText `json:"elements,omitempty"`
}

type slackText struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Emoji    *bool  `json:"emoji,omitzero"`
	Verbatim bool   `json:"verbatim,omitzero"`
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func plainText(text string) slackText {
	return slackText{Type: "plain_text", Text: slackEscaper.Replace(text), Emoji: new(false)}
}

func slackLink(url, label string) slackText {
	return slackText{Type: "mrkdwn", Text: "<" + url + "|" + label + ">", Verbatim: true}
}

func (s *Sender) sendSlack(ctx context.Context, slack policy.Slack, message Message) *Failure {
	url, failure := s.resolve(slack.URL)
	if failure != nil {
		return failure
	}
	letter, failure := s.letterOf(message)
	if failure != nil {
		return failure
	}
	body, failure := encode(slackMessageOf(letter))
	if failure != nil {
		return failure
	}
	// These are Slack's answers to a bad message, and to a webhook or a channel that is forbidden or removed.
	return s.post(ctx, url[0], nil, body, http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound)
}

func slackMessageOf(l letter) slackMessage {
	blocks := []slackBlock{{Type: "header", Text: new(plainText(l.Title))}}
	section := func(text slackText) { blocks = append(blocks, slackBlock{Type: "section", Text: &text}) }
	if l.Lead != "" {
		section(plainText(l.Lead))
	}
	if l.Checkpoint != "" {
		section(plainText(l.Checkpoint))
	}
	for _, item := range l.Items {
		section(plainText(item.Headline + "\n" + item.Explanation))
		card := plainText(item.ID)
		if item.Link != "" {
			card = slackLink(item.Link, "Open the card")
		}
		blocks = append(blocks, slackBlock{Type: "context", Elements: []slackText{card, plainText(item.Event + " · " + item.Facts)}})
	}
	if l.More != "" {
		section(plainText(l.More))
	}
	if len(l.Items) != 1 && l.Inbox != "" {
		section(slackLink(l.Inbox, "Open the inbox"))
	}
	return slackMessage{Text: l.Title, Blocks: blocks}
}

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

// post follows no redirect, and takes only a 2xx answer for success. A 410 is permanent, and so is each status in final.
func (s *Sender) post(ctx context.Context, url string, header http.Header, body []byte, final ...int) *Failure {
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
	gone := answer.Status == http.StatusGone
	return &Failure{
		Cause: "The server answered " + status + ".", Gone: gone, Permanent: gone || slices.Contains(final, answer.Status), RetryAfter: retryAfter(answer.Header),
	}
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
