package approvals_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/approvals/notifier"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/notify"
	"github.com/twokey/twokey/notify/notifytest"
)

// post is a world with a receiver of each kind. The webhook is bot's own.
type post struct {
	*world
	mail        *notifytest.MailServer
	slack, hook *notifytest.Receiver
}

func eachPost(t *testing.T, test func(t *testing.T, p *post)) {
	t.Helper()
	each(t, func(t *testing.T, w *world) {
		test(t, &post{w, notifytest.NewMailServer(t, "starttls"), notifytest.NewReceiver(t), notifytest.NewReceiver(t)})
	})
}

func (p *post) route(rules, routes string, edits ...edit) {
	p.publish(rules+`
notifications:
  remind_before: 30d
  channels:
    mail: `+p.mail.Channel()+`
    slack: {slack: {url: "${SLACK_URL}"}}
    hook: {webhook: {url: "`+p.hook.URL+`", secret: "${HOOK_SECRET}", agent: bot}}
  routes: [`+routes+"]", edits...)
}

// notifier is new each time, so nothing outlives a round but what is in the database.
func (p *post) notifier() *notifier.Notifier {
	secrets := map[string]string{"SMTP_PASSWORD": notifytest.Password, "SLACK_URL": p.slack.URL, "HOOK_SECRET": notifytest.WebhookSecret}
	sender := notify.NewSender("https://twokey.example.com", func(name string) (string, bool) { return secrets[name], true })
	pace := notifier.Pace{Tick: 50 * time.Millisecond, Quiet: time.Hour, Retry: []time.Duration{time.Hour, time.Hour}}
	return notifier.New(p.Store, sender, pace, testenv.Logger(p.t))
}

func (p *post) gather() {
	testenv.Must(p.t, errors.Join(p.log.Seal(p.ctx), p.notifier().Gather(p.ctx)))
}

// round has three workers race to queue and send what is due.
func (p *post) round() {
	testenv.Must(p.t, p.log.Seal(p.ctx))
	testenv.Must(p.t, errors.Join(together(3, func(int) error { return p.notifier().Gather(p.ctx) })...))
	testenv.Must(p.t, errors.Join(together(3, func(int) error { return p.notifier().Flush(p.ctx) })...))
}

// later is a round after every rest and pause has ended.
func (p *post) later() {
	dbtest.Exec(p.t, p.db, "UPDATE lanes SET busy_until = 1")
	dbtest.Exec(p.t, p.db, "UPDATE deliveries SET due_at = 1")
	p.round()
	p.round() // A worker has only so many attempts under way on a channel.
}

// mailed checks that exactly these people got a mail each, with a subject that starts so.
func (p *post) mailed(subject, names string) []notifytest.Mail {
	p.t.Helper()
	p.later()
	var got []string
	mails := p.mail.Take()
	for _, mail := range mails {
		testenv.Contains(p.t, "^"+mail.Subject, "^"+subject)
		got = append(got, strings.TrimSuffix(strings.Join(mail.To, "+"), "@example.com"))
	}
	testenv.Equal(p.t, strings.Join(slices.Sorted(slices.Values(got)), " "), names)
	return mails
}

func (p *post) report() health.DeliveryReport {
	report, err := p.Deliveries(p.ctx, p.admin)
	testenv.Must(p.t, err)
	return report
}

func TestMailGoesToThoseWhoCanActOnIt(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: mail}, {channel: mail, groups: [finance]}")
		a := p.refund("a", large)
		testenv.Contains(t, p.mailed("Needs review: Refund order a", "bo fay sam sue")[0].Text, "https://twokey.example.com/actions/"+a.ID)
		p.mailed("", "")

		p.approve(a, p.sam)
		p.set(a, "parked_at", 1)
		p.mailed("About to expire", "bo fay")
		p.mailed("", "")

		p.approve(a, p.fay)
		p.shop.changeCard("a")
		a = p.is(p.process(a), api.StatusPending, api.CodeTargetChanged)
		p.mailed("Back for review", "bo fay sam sue")

		p.approve(a, p.sam, p.fay)
		_, err := p.Withdraw(p.ctx, p.fay, a.ID)
		testenv.Must(t, err)
		p.mailed("Back for review", "bo fay")

		p.shop.next(refuse(422))
		p.process(p.approve(a, p.bo))
		p.mailed("Failed after approval", "bo olga sam")

		p.refund("a", small)
		p.unknown("b")
		p.mailed("Outcome unknown", "admin olga")
	})
}

func TestAdminsAreToldOfATopicOnceADay(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		tell := func(topic, text string) error {
			return p.db.Write(p.ctx, func(tx *models.Tx) error { return p.log.TellAdmins(tx, topic, text) })
		}
		listed := func() (texts []string) {
			alerts, err := p.Alerts(p.ctx, p.admin)
			testenv.Must(t, err)
			for _, alert := range alerts {
				texts = append(texts, alert.Text)
			}
			return texts
		}
		p.route(usualRules, "{channel: slack}, {channel: hook}, {channel: mail, events: [finished], to: [ops@example.com]}")
		testenv.Must(t, errors.Join(together(3, func(int) error { return tell("fault", "It <b>broke</b>.") })...))
		mail := p.mailed("An alert", "admin")[0]
		testenv.Contains(t, mail.Text, "It <b>broke</b>.")
		testenv.Contains(t, mail.HTML, "It &lt;b&gt;broke")
		testenv.Must(t, tell("fault", "Still broken."))
		p.mailed("", "")

		dbtest.Exec(t, p.db, "UPDATE deliveries SET tried_at = tried_at - ?", models.Instant(0).Add(25*time.Hour))
		testenv.Must(t, errors.Join(tell("fault", "A day on."), tell("", "Changed."), tell("", "Changed.")))
		testenv.Contains(t, p.mailed("3 alerts", "admin")[0].Text, "A day on.", "Changed.")
		testenv.Equal(t, listed(), []string{"It <b>broke</b>.", "A day on.", "Changed.", "Changed."})
		testenv.Equal(t, len(p.slack.Take())+len(p.hook.Take()), 0)
		testenv.True(t, p.report().Channels[0].Test == nil)
		_, err := p.Alerts(p.ctx, p.sam)
		testenv.Equal(t, api.ProblemCodeOf(err), api.ProblemForbidden)

		dbtest.Exec(t, p.db, "UPDATE deliveries SET tried_at = 1")
		testenv.Equal(t, len(listed()), 0)
		testenv.Must(t, tell("", "Too late."))
		p.gather()
		dbtest.Exec(t, p.db, "UPDATE people SET disabled_at = 1 WHERE email = 'admin@example.com'")
		p.mailed("", "")
	})
}

func TestANotificationNamesAPersonWithTheirAddress(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: slack, events: [finished]}")
		sam := auth.Caller{Person: p.sam.Person, Via: models.CredentialSession}
		testenv.Must(t, p.directory.SetProfile(p.ctx, sam, "Sam Okafor", ""))
		a := p.refund("a", medium)
		_, err := p.Vote(p.ctx, sam, a.ID, api.Ballot{Vote: api.Reject, ReviewDigest: a.ReviewDigest, Comment: "Not ours."})
		testenv.Must(t, err)
		p.later()
		testenv.Contains(t, p.slack.Take()[0].Body, "Rejected by Sam Okafor (sam@example.com)")
	})
}

func TestMailTellsOfAStruckApprovalAndOfARestore(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		const routes = "{channel: mail, events: [needs_review, finished]}"
		p.route(askLarge, routes)
		a := p.approve(p.refund("a", large), p.sam)
		p.mailed("Needs review", "bo fay")
		p.route(askLarge+"\n    recent_sign_in: 10m", routes)
		p.process(a)
		p.mailed("", "bo fay sam sue")

		p.quarantine()
		p.pass(a, "review_by")
		testenv.Must(t, p.worker.Sweep(p.ctx))
		p.later()
		mails := p.mail.Take()
		testenv.Less(t, 0, len(mails))
		testenv.Contains(t, strings.Join(strings.Fields(mails[0].Text), " "), "may have run already")
	})
}

func TestNothingOldOrOvertakenIsSent(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		const routes = "{channel: mail, events: [needs_review]}, {channel: mail, events: [finished], tools: [lookup], to: [Ops@example.com]}"
		old := p.refund("a", medium)
		p.route(usualRules, routes)
		p.process(old)
		p.mailed("", "")

		decided, halfway := p.refund("b", medium), p.refund("a", large)
		p.gather()
		testenv.Must(t, p.vote(decided, p.rex, api.Reject))
		p.approve(halfway, p.sam)
		p.mailed("Needs review: Refund order a", "bo fay")

		// A new policy opens seats, and only those who have not heard are told.
		p.route(strings.Replace(askTwo, "count: 2", "count: 3", 1), routes)
		p.process(halfway)
		p.mailed("Needs review", "rex sue")

		p.publish(usualRules)
		p.gather()
		p.propose(proposal("lookup", `{"while": "off"}`))
		p.route(usualRules, routes)
		p.mailed("", "")
		p.propose(proposal("lookup", `{}`))
		p.mailed("Finished", "ops")
	})
}

func TestABurstBecomesADigest(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: slack}, {channel: mail, to: [ops@example.com]}")
		for i := range 21 {
			if p.refund("a", medium+float64(i)); i%10 == 0 {
				p.round()
			}
		}
		testenv.Equal(t, []int{len(p.mail.Take()), len(p.slack.Take())}, []int{1, 1})
		testenv.Contains(t, p.mailed("20 actions", "ops")[0].Text, "Needs review: 20.", "And 5 more.")
		testenv.Equal(t, len(p.slack.Take()), 1)
	})
}

func TestAnAgentsWebhookHearsOfItsOwnActionsMasked(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: hook}", edit{"amount: {type: number}}}", "amount: {type: number}, card: {}}}\n    sensitive: [card]"},
			edit{"Refund order {{ args.order }}", "Refund to {{ args.card }}"})
		p.process(p.submit(p.otherBot, proposal("lookup", "{}")))
		a := p.propose(proposal("refund", `{"order": "a", "amount": 500, "card": "4242424242424242"}`))
		p.round()
		p.process(p.approve(a, p.rex))
		p.round()
		posts := p.hook.Take()
		testenv.Equal(t, len(posts), 2)
		testenv.Contains(t, posts[0].Body, `"type":"action.needs_review"`, `"summary":"Refund to `)
		testenv.Contains(t, posts[1].Body, `"type":"action.finished"`, `"status":"succeeded"`, "Do not submit it again", "/actions/"+a.ID)
		testenv.Lacks(t, posts[0].Body+posts[1].Body, "4242424242424242")
		testenv.True(t, posts[0].Verified && posts[1].Verified && posts[0].ID != posts[1].ID)
	})
}

func TestRetriesBackOffAndEndInAFailureThatAnAdminSees(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: hook}, {channel: slack}, {channel: mail, to: [gone@example.com]}")
		p.hook.Answer(http.StatusTooManyRequests, "7200")
		p.slack.Answer(http.StatusGone, "")
		a := p.refund("a", medium)
		p.round()
		p.refund("a", small) // Retry-After holds this back too.
		p.round()
		posts := p.hook.Take()
		testenv.Equal(t, len(posts), 1)
		for _, d := range p.report().Troubles {
			if d.Channel == "hook" {
				testenv.Equal(t, d.DueAt.Sub(d.TriedAt), 2*time.Hour)
			}
		}
		for range 2 {
			p.restart()
			p.later()
		}
		posts = append(posts, p.hook.Take()...)
		testenv.Equal(t, []string{posts[1].ID, posts[2].ID}, []string{posts[0].ID, posts[0].ID})
		var troubles []string
		for _, d := range p.report().Troubles {
			troubles = append(troubles, fmt.Sprint(d.Channel, " ", d.State, " ", d.Attempts, " ", regexp.MustCompile(`\d{3}`).FindString(d.Fault)))
		}
		testenv.Equal(t, slices.Sorted(slices.Values(troubles)), []string{"hook failed 3 429", "mail failed 1 550", "slack failed 1 410"})
		readiness, err := p.Readiness(p.ctx, p.admin)
		testenv.Must(t, err)
		testenv.Contains(t, fmt.Sprint(readiness.Problems), "notification on slack did not arrive")

		p.hook.Answer(http.StatusOK, "")
		p.later()
		testenv.Equal(t, p.report().Channels[2].Sent, 1)

		dbtest.Exec(t, p.db, "UPDATE deliveries SET tried_at = 1")
		p.gather()
		testenv.Equal(t, []int{p.report().Channels[2].Sent, len(p.report().Troubles)}, []int{0, 3})
		testenv.Must(t, p.vote(a, p.rex, api.Reject))
		p.gather()
		testenv.Equal(t, len(p.report().Troubles), 0)
	})
}

func TestAWebhookThatAnswersGoneIsLeftAloneUntilATestReachesIt(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: hook}")
		posted := func() int {
			p.round()
			p.later()
			return len(p.hook.Take())
		}
		p.hook.Answer(http.StatusGone, "")
		p.refund("a", medium)
		testenv.Equal(t, posted(), 1)
		p.restart()
		p.refund("a", medium+1)
		testenv.Equal(t, posted(), 0)
		testenv.Contains(t, fmt.Sprint(p.report().Troubles), "send a test to turn this webhook on again")

		for _, status := range []int{http.StatusGone, http.StatusOK} {
			p.hook.Answer(status, "")
			testenv.Must(t, p.TestChannel(p.ctx, p.admin, "hook"))
			testenv.Equal(t, posted(), 1)
			p.refund("a", medium+float64(status/100))
			testenv.Equal(t, posted() == 1, status == http.StatusOK)
		}
	})
}

func TestASilentChannelHoldsUpNoOtherAndTestsAreAudited(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		p.route(usualRules, "{channel: hook}")
		p.refused(p.TestChannel(p.ctx, p.sam, "hook"), api.ProblemForbidden)
		p.refused(p.TestChannel(p.ctx, p.admin, "pager"), api.ProblemNotFound, "pager")
		testenv.Equal(t, p.report().Channels[2].Test, nil)

		silence := make(chan struct{})
		p.hook.Handle(func(http.ResponseWriter, *http.Request) {
			select {
			case <-silence:
			case <-p.ctx.Done():
			}
		})
		ctx, stop := context.WithCancel(p.ctx)
		defer stop()
		wait := p.background(func() error { return p.notifier().Run(ctx) })
		testenv.Must(t, p.TestChannel(p.ctx, p.admin, "hook"))
		testenv.Eventually(t, "the webhook is called", func() bool { return len(p.hook.Take()) == 1 })
		testenv.Must(t, p.TestChannel(p.ctx, p.admin, "mail"))
		testenv.Eventually(t, "the mail is sent", func() bool { return p.report().Channels[0].Test.State == "sent" })
		testenv.Equal(t, p.report().Channels[2].Test.State, "queued")
		testenv.Equal(t, p.mail.Take()[0].To, []string{"admin@example.com"})

		// Stopping lets the attempt end, and records it.
		stop()
		close(silence)
		testenv.Must(t, errors.Join(wait(), p.log.Seal(p.ctx)))
		testenv.Equal(t, p.report().Channels[2].Test.State, "sent")
		records, err := p.log.From(p.ctx, 0, 100)
		testenv.Must(t, err)
		last := records[len(records)-1]
		testenv.Equal(t, last.Type+" "+last.Actor+" "+last.Details.Subject, "notification.test_requested person:admin@example.com mail")
	})
}
