// Package notify words notifications, and sends them by SMTP, to Slack and as Standard Webhooks.
// It knows nothing of the database, and is the only code that sees the channels' secrets.
package notify

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Timeout bounds one attempt.
const Timeout = 20 * time.Second

// Notice is one event, with its action as it is now. Its texts are masked already.
type Notice struct {
	Event  calls.Event
	At     time.Time
	Action api.Action
	// Explanation says to people what the action's message says to its agent.
	Explanation string
}

// Message is what one attempt carries.
type Message struct {
	// ID is the same in every attempt at a webhook.
	ID string
	// To is the recipient of a mail.
	To string
	// Several notices make a digest, which a webhook does not take. None make a test.
	Notices []Notice
	// Alerts, in place of notices, make a mail to an admin, or to the owner of a new passkey.
	Alerts []string
	// Invitation, in place of both, is the secret of the recipient's own link.
	Invitation      string
	InvitationLasts time.Duration
	// Checkpoint, in place of all those, is a signed checkpoint of the audit log.
	Checkpoint string
}

// Failure says why a message did not arrive. It holds no secret.
type Failure struct {
	Cause string
	// Permanent is true if the receiver said that trying again is useless.
	Permanent bool
	// Gone is true if the receiver answered 410, and so wants no further message either.
	Gone bool
	// RetryAfter is how long the receiver asked to be left alone.
	RetryAfter time.Duration
}

func failf(format string, args ...any) *Failure { return &Failure{Cause: fmt.Sprintf(format, args...)} }

// Sender sends messages. It is safe for concurrent use.
type Sender struct {
	baseURL string
	secret  func(name string) (string, bool)
	client  *egress.Client
}

// NewSender returns a sender that looks each secret up at the moment of use.
// With no base URL its messages have no links, since a guess would lead people astray.
func NewSender(baseURL string, secret func(name string) (string, bool)) *Sender {
	return &Sender{baseURL: baseURL, secret: secret, client: egress.New()}
}

// HasLinks reports whether the sender knows where the console is.
func (s *Sender) HasLinks() bool { return s.baseURL != "" }

// Send makes one attempt, and returns nil if the receiver took the message.
func (s *Sender) Send(ctx context.Context, channel policy.Channel, message Message) *Failure {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	switch {
	case channel.Email != nil:
		return s.sendMail(ctx, *channel.Email, message)
	case channel.Slack != nil:
		return s.sendSlack(ctx, *channel.Slack, message)
	}
	return s.sendWebhook(ctx, *channel.Webhook, message)
}

func (s *Sender) link(path string) string {
	if !s.HasLinks() {
		return ""
	}
	return s.baseURL + path
}

func (s *Sender) cardLink(a api.Action) string { return s.link("/actions/" + a.ID) }

// resolve fills in the secrets of each text.
func (s *Sender) resolve(texts ...calls.Text) ([]string, *Failure) {
	resolved := make([]string, len(texts))
	for i, text := range texts {
		for _, part := range text {
			resolved[i] += part.Literal
			if part.Secret == "" {
				continue
			}
			value, _ := s.secret(part.Secret)
			if value = strings.TrimRight(value, "\r\n"); value == "" {
				return nil, failf("The worker's environment lacks %s.", part.Secret)
			}
			resolved[i] += value
		}
	}
	return resolved, nil
}

// connectionFault names a fault of the network in words of our own, since an error's text may quote an address.
func connectionFault(err error) (cause string, known bool) {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "The server's certificate is not trusted, has expired, or is for another name.", true
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "The server does not start with TLS on this port.", true
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "The server's name could not be resolved.", true
	}
	// Only the end of an attempt closes a connection from this side.
	if netErr, ok := errors.AsType[net.Error](err); (ok && netErr.Timeout()) || errors.Is(err, net.ErrClosed) {
		return "The server did not answer in time.", true
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "The server refused the connection.", true
	}
	return "The connection failed before the server had answered.", false
}

// These keep a message within Slack's limits, even if every character must be escaped.
const (
	maxItems    = 15
	maxHeadline = 150
	maxSentence = 300
)

type heading struct {
	event calls.Event
	title string
}

// headings has the most pressing first, which is the order of a digest.
var headings = []heading{
	{calls.OutcomeUnknown, "Outcome unknown"},
	{calls.FailedAfterApproval, "Failed after approval"},
	{calls.AboutToExpire, "About to expire"},
	{calls.Escalated, "Escalated"},
	{calls.BackForReview, "Back for review"},
	{calls.NeedsReview, "Needs review"},
	{calls.Finished, "Finished"},
}

// Title names an event for people.
func Title(event calls.Event) string { return headings[urgency(event)].title }

func urgency(event calls.Event) int {
	if i := slices.IndexFunc(headings, func(h heading) bool { return h.event == event }); i >= 0 {
		return i
	}
	return len(headings) - 1
}

// letter is a message in words for people. Only its items and alerts hold text that Twokey did not write.
type letter struct {
	Title, Lead string
	Items       []item
	Alerts      []string
	// More stands for the items that were left out.
	More, Inbox string
	Invitation  string
	Checkpoint  string
}

type item struct{ Event, Headline, Facts, Explanation, ID, Link string }

func (s *Sender) compose(notices []Notice) letter {
	l := letter{Inbox: s.link("/")}
	notices = slices.SortedStableFunc(slices.Values(notices), func(a, b Notice) int { return urgency(a.Event) - urgency(b.Event) })
	for _, notice := range notices[:min(len(notices), maxItems)] {
		l.Items = append(l.Items, s.itemOf(notice))
	}
	switch len(notices) {
	case 0:
		l.Title, l.Lead = "A test from Twokey", "An admin asked for this message. The channel works."
		if !s.HasLinks() {
			l.Lead += " Its messages have no links, because the worker lacks TWOKEY_BASE_URL."
		}
	case 1:
		l.Title = Title(notices[0].Event)
	default:
		l.Title, l.Lead = fmt.Sprintf("%d actions in Twokey", len(notices)), tally(notices)
	}
	if left := len(notices) - len(l.Items); left > 0 {
		l.More = fmt.Sprintf("And %d more.", left)
	}
	return l
}

// letterOf words a message for people.
func (s *Sender) letterOf(message Message) (letter, *Failure) {
	switch {
	case message.Checkpoint != "":
		return checkpointLetter(message.Checkpoint), nil
	case len(message.Alerts) > 0:
		return alertLetter(message.Alerts), nil
	case message.Invitation == "":
		return s.compose(message.Notices), nil
	case !s.HasLinks():
		return letter{}, failf("The worker lacks TWOKEY_BASE_URL, so it cannot write the link.")
	}
	return letter{
		Title: "Choose your password for Twokey", Invitation: s.link("/invitations/" + message.Invitation),
		Lead: fmt.Sprintf("An admin has invited you, or has reset your account. This link works once, for %.0f hours. "+
			"Pass it to no one, not even an admin: whoever holds it can act as you.", message.InvitationLasts.Hours()),
	}, nil
}

// maxAlert is the most characters of one alert that a mail holds.
const maxAlert = 1000

func alertLetter(alerts []string) letter {
	l := letter{Title: "An alert from Twokey"}
	if len(alerts) > 1 {
		l.Title = fmt.Sprintf("%d alerts from Twokey", len(alerts))
	}
	for _, text := range alerts[:min(len(alerts), maxItems)] {
		l.Alerts = append(l.Alerts, line(text, maxAlert))
	}
	if left := len(alerts) - len(l.Alerts); left > 0 {
		l.More = fmt.Sprintf("And %d more, which the audit log has.", left)
	}
	return l
}

func tally(notices []Notice) string {
	counts := map[calls.Event]int{}
	for _, notice := range notices {
		counts[notice.Event]++
	}
	var parts []string
	for _, h := range headings {
		if counts[h.event] > 0 {
			parts = append(parts, fmt.Sprintf("%s: %d.", h.title, counts[h.event]))
		}
	}
	return strings.Join(parts, " ")
}

func (s *Sender) itemOf(notice Notice) item {
	a := notice.Action
	facts := a.Tool + ", proposed by " + a.Agent
	if a.Agent == api.RequestAgent {
		facts = "A change to Twokey, asked for by " + cmp.Or(a.OnBehalfOf, "its operator")
	}
	if a.Amount != nil {
		facts = money.Format(*a.Amount) + " · " + facts
	}
	explanation := line(notice.Explanation, maxSentence)
	if !a.Done && a.ExpiresAt != nil {
		explanation += " It expires on " + a.ExpiresAt.UTC().Format("2 Jan at 15:04 UTC.")
	}
	return item{
		Event: Title(notice.Event), Headline: line(cmp.Or(a.Summary, a.Tool), maxHeadline),
		Facts: line(facts, maxHeadline), Explanation: explanation, ID: a.ID, Link: s.cardLink(a),
	}
}

// line makes untrusted text one short line, with a mark for each character that is invisible or reorders its neighbours.
func line(text string, most int) string {
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > most {
		runes = append(runes[:most-1], '…')
	}
	for i, r := range runes {
		if !unicode.IsPrint(r) {
			runes[i] = unicode.ReplacementChar
		}
	}
	return string(runes)
}
