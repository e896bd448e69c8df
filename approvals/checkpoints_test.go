package approvals_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
)

func TestACheckpointGoesOutOnceAPeriodAndShowsACutOffTail(t *testing.T) {
	eachPost(t, func(t *testing.T, p *post) {
		schedule := func(checkpoints string) {
			p.publish(usualRules + `
notifications:
  channels:
    mail: ` + p.mail.Channel() + `
    slack: {slack: {url: "${SLACK_URL}"}}
    hook: {webhook: {url: "` + p.hook.URL + `", secret: "${HOOK_SECRET}"}}
  checkpoints: [` + checkpoints + "]")
		}
		schedule("{channel: mail, to: [sec@example.com], every: 7d}, {channel: slack, every: 7d}, {channel: hook, every: 7d}")
		p.round()
		p.later()
		mails, slack, hooks := p.mail.Take(), p.slack.Take(), p.hook.Take()
		var periods int // Two, should the week end just now.
		testenv.Must(t, p.db.Read(p.ctx).Raw("SELECT COUNT(DISTINCT occasion) FROM deliveries WHERE event = 'checkpoint'").Scan(&periods).Error)
		testenv.AtMost(t, periods, 2)
		testenv.Equal(t, []int{len(mails), len(slack), len(hooks)}, []int{periods, periods, periods})
		testenv.Equal(t, mails[0].To, []string{"sec@example.com"})
		testenv.True(t, hooks[0].Verified)
		testenv.Contains(t, hooks[0].Body, `"type":"audit.checkpoint"`)
		saved := []string{mails[0].Text, mails[0].HTML, mails[0].Source, strings.ReplaceAll(mails[0].Source, "\r\n", "\n"), slack[0].Body, hooks[0].Body}
		sent, err := p.log.Checkpoint(p.ctx)
		testenv.Must(t, err)
		for _, text := range saved {
			report, err := p.log.Verify(p.ctx, audit.Checks{Earlier: []byte(text)})
			testenv.Must(t, err)
			testenv.Equal(t, report.Earlier, sent.Size)
		}
		_, err = p.log.Verify(p.ctx, audit.Checks{Earlier: []byte(mails[0].Source + mails[0].Source)})
		testenv.Contains(t, fmt.Sprint(err), "several mails")

		// An idle log gets one in the next period too, and one that fails waits for another try.
		p.hook.Answer(http.StatusServiceUnavailable, "")
		dbtest.Exec(t, p.db, "UPDATE deliveries SET occasion = occasion || ' before'")
		p.mailed("A checkpoint", "sec")
		testenv.Equal(t, len(p.hook.Take()), 1)
		testenv.Contains(t, p.report().Troubles[0].Fault, "503")
		schedule("")
		p.later()
		testenv.Equal(t, len(p.hook.Take()), 0)

		dbtest.DropAuditTriggers(t, p.db)
		for _, table := range []string{"payloads", "events", "checkpoints", "tree_hashes"} {
			dbtest.Exec(t, p.db, "DELETE FROM "+table)
		}
		for _, text := range saved {
			_, err := p.log.Verify(p.ctx, audit.Checks{Earlier: []byte(text)})
			testenv.Contains(t, fmt.Sprint(err), fmt.Sprintf("the earlier checkpoint covers %d events, but the log ends after 0", sent.Size))
		}
	})
}
