package notify_test

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/notify/notifytest"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const (
	base    = "https://twokey.example.com"
	slack   = "{slack: {url: '${URL}'}}"
	webhook = "{webhook: {url: '${URL}', secret: '${KEY}'}}"
	markup  = "<!channel> <b>x</b> *now* =?utf-8?q?a=0Ab?=\r\nBcc: eve@example.com \u202e&"
)

type secrets map[string]string

func send(t *testing.T, baseURL, channel string, have secrets, message notify.Message) *notify.Failure {
	t.Helper()
	p, err := policy.Load([]byte("version: 1\nnotifications: {channels: {c: " + channel + "}}"))
	testenv.Must(t, err)
	lookup := func(name string) (string, bool) { return have[name], have[name] != "" }
	return notify.NewSender(baseURL, lookup).Send(t.Context(), p.Notifications.Channels[0], message)
}

func about(summary string, count int) notify.Message {
	action := api.Action{ID: "act_1", Agent: "bot", Tool: "refund", Summary: summary, Amount: &api.Amount{Minor: 1250, Currency: "USD"}}
	notice := notify.Notice{Event: calls.NeedsReview, Action: action, Explanation: summary}
	return notify.Message{ID: "msg_1", To: "sam@example.com", Notices: slices.Repeat([]notify.Notice{notice}, count)}
}

func TestMailArrivesInEachModeWithAgentTextAsText(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"starttls", "implicit", "off"} {
		server := notifytest.NewMailServer(t, mode)
		for _, summary := range []string{markup, strings.ReplaceAll(markup, "\u202e", "")} {
			testenv.Equal(t, send(t, base, server.Channel(), secrets{"SMTP_PASSWORD": notifytest.Password}, about(summary, 1)), nil)
			mail := server.Take()[0]
			testenv.Equal(t, mail.Encrypted, mode != "off")
			testenv.Equal(t, mail.To, []string{"sam@example.com"})
			testenv.Equal(t, mail.Header.Get("Bcc"), "")
			testenv.Contains(t, mail.Subject, "Needs review: <!channel> <b>x</b> *now* = ?utf-8?q?a=0Ab?= Bcc: eve@example.com")
			testenv.Contains(t, mail.Text, "12.50", base+"/actions/act_1")
			testenv.Contains(t, mail.HTML, "&lt;b&gt;x", `href="`+base+`/actions/act_1"`)
			testenv.Lacks(t, mail.HTML, "<b>", "\u202e")
		}
	}
}

func TestMailGreetsWithAFullName(t *testing.T) {
	t.Parallel()
	server := notifytest.NewMailServer(t, "off")
	for baseURL, want := range map[string]string{
		"https://twokey.corp.example:8443": "twokey.corp.example", "http://localhost:8080": "example.com", "http://127.0.0.1": "example.com", "": "example.com",
	} {
		testenv.Equal(t, send(t, baseURL, server.Channel(), nil, about("Refund", 1)), nil)
		testenv.Equal(t, server.Take()[0].Greeting, want)
	}
}

func TestSlackIsTriedAgainOnlyIfThatCanHelp(t *testing.T) {
	t.Parallel()
	receiver := notifytest.NewReceiver(t)
	for status, word := range map[int]string{
		400: "invalid_payload", 403: "action_prohibited", 404: "no_service", 410: "channel_is_archived", 429: "rate_limited", 500: "rollup_error",
	} {
		receiver.Handle(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, word, status) })
		failure := send(t, base, slack, secrets{"URL": receiver.URL}, about("Refund", 1))
		testenv.Contains(t, failure.Cause, word)
		testenv.Equal(t, failure.Permanent, status < 429)
	}
}

func TestMailThatIsNotTakenSaysWhy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		mode, old, new, to, password, cause string
		permanent                           bool
	}{
		"no STARTTLS":    {mode: "off", old: "tls: off", new: "tls: starttls", cause: "does not support STARTTLS"},
		"no TLS":         {mode: "starttls", old: "tls: starttls", new: "tls: implicit", cause: "does not start with TLS"},
		"untrusted":      {mode: "starttls", old: ", ca_file:", new: "}} }} #", cause: "certificate is not trusted"},
		"no CA file":     {mode: "implicit", old: "cert.pem", new: "absent.pem", cause: "cannot read the ca_file"},
		"no secret":      {mode: "starttls", old: "SMTP_PASSWORD", new: "OTHER", cause: "lacks OTHER"},
		"wrong password": {mode: "starttls", password: "mistyped", cause: "refused the username and password, with code 535", permanent: true},
		"no such user":   {mode: "starttls", to: "gone@example.com", cause: "no such user", permanent: true},
		"full mailbox":   {mode: "starttls", to: "full@example.com", cause: "mailbox is full"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, password := notifytest.NewMailServer(t, c.mode), cmp.Or(c.password, notifytest.Password)
			message := notify.Message{To: cmp.Or(c.to, "sam@example.com")}
			failure := send(t, base, strings.Replace(server.Channel(), c.old, c.new, 1), secrets{"SMTP_PASSWORD": password}, message)
			testenv.Contains(t, failure.Cause, c.cause)
			testenv.Lacks(t, failure.Cause, password)
			testenv.Equal(t, failure.Permanent, c.permanent)
			testenv.Equal(t, len(server.Take()), 0)
		})
	}
}

func TestSlackGetsAgentTextOnlyAsPlainTextAndWithinItsLimits(t *testing.T) {
	t.Parallel()
	receiver := notifytest.NewReceiver(t)
	for _, message := range []notify.Message{about(markup, 1), about(strings.Repeat("&", 9000), 500)} {
		testenv.Equal(t, send(t, base, slack, secrets{"URL": receiver.URL}, message), nil)
		type text struct{ Type, Text string }
		var got struct {
			Text   string
			Blocks []struct {
				Text     text
				Elements []text
			}
		}
		body := receiver.Take()[0].Body
		testenv.Must(t, json.Unmarshal([]byte(body), &got, json.MatchCaseInsensitiveNames(true)))
		testenv.Contains(t, body, `"unfurl_links":false`, "&amp;", "<"+base+"/actions/act_1|Open the card>")
		testenv.Lacks(t, body, "<!channel>", "\u202e")
		testenv.Lacks(t, got.Text, "&")
		testenv.AtMost(t, len(got.Blocks), 50)
		for _, block := range got.Blocks {
			for _, part := range append(block.Elements, block.Text) {
				if len(part.Text) > 3000 || (part.Type != "plain_text" && strings.Contains(part.Text, "&")) {
					t.Errorf("Slack would refuse or interpret %+v", part)
				}
			}
		}
	}
}

func TestWithNoBaseURLMessagesNameTheActionAndHaveNoLink(t *testing.T) {
	t.Parallel()
	receiver := notifytest.NewReceiver(t)
	have := secrets{"URL": receiver.URL, "KEY": notifytest.WebhookSecret}
	for _, channel := range []string{slack, webhook} {
		testenv.Equal(t, send(t, "", channel, have, about("Refund", 1)), nil)
		body := receiver.Take()[0].Body
		testenv.Contains(t, body, "act_1")
		testenv.Lacks(t, body, "/actions/")
	}
	testenv.Equal(t, send(t, "", slack, have, notify.Message{}), nil)
	testenv.Contains(t, receiver.Take()[0].Body, "lacks TWOKEY_BASE_URL")
}

func TestAnswersAreReadWithoutQuotingTheURL(t *testing.T) {
	t.Parallel()
	receiver := notifytest.NewReceiver(t)
	have := secrets{"URL": receiver.URL, "KEY": notifytest.WebhookSecret}
	for _, c := range []struct {
		status           int
		retryAfter, body string
		want             *notify.Failure
	}{
		{204, "", "", nil},
		{302, "", "", &notify.Failure{Cause: "The server answered 302 Found."}},
		{404, "", "no page " + receiver.URL, &notify.Failure{Cause: "The server answered 404 Not Found."}},
		{410, "", "channel_is_archived", &notify.Failure{Cause: "The server answered 410 Gone: channel_is_archived.", Permanent: true, Gone: true}},
		{429, "90", "", &notify.Failure{Cause: "The server answered 429 Too Many Requests.", RetryAfter: 90 * time.Second}},
		{503, "Fri, 01 Jan 2100 00:00:00 GMT", "", &notify.Failure{Cause: "The server answered 503 Service Unavailable.", RetryAfter: 24 * time.Hour}},
	} {
		receiver.Handle(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.Header().Set("Location", receiver.URL)
			w.WriteHeader(c.status)
			_, _ = io.WriteString(w, c.body)
		})
		testenv.Equal(t, send(t, base, webhook, have, about(markup, 1)), c.want)
		posts := receiver.Take()
		testenv.Equal(t, fmt.Sprintf("%d %s %t", len(posts), posts[0].ID, posts[0].Verified), "1 msg_1 true")
	}
	for cause, wrong := range map[string]secrets{
		"not an http:// or https:// URL": {"URL": receiver.URL + "%zz", "KEY": notifytest.WebhookSecret},
		"${KEY} must be whsec_":          {"URL": receiver.URL, "KEY": "whsec_c2hvcnQ="},
		"lacks KEY":                      {"URL": receiver.URL},
	} {
		failure := send(t, base, webhook, wrong, notify.Message{})
		testenv.Contains(t, failure.Cause, cause)
		testenv.Lacks(t, failure.Cause, notifytest.SecretPath, "c2hvcnQ")
	}
	testenv.Equal(t, len(receiver.Take()), 0)
}
