package approvals_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func largeCall(tool string) api.Submission {
	return proposal(tool, `{"text": "`+strings.Repeat("x", 1_000_000)+`"}`)
}

func TestALargeCallToAToolThatTheAgentLacksIsNotStored(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		first, _, err := w.Submit(w.ctx, w.bot, largeCall("notify"), "key")
		testenv.Must(t, err)
		w.publish(usualRules, edit{`support: {tools: ["*"]}`, `support: {tools: [refund]}`})
		for _, tool := range []string{"absent", "notify"} {
			_, _, err := w.Submit(w.ctx, w.bot, largeCall(tool), "")
			w.refused(err, api.ProblemInvalidRequest, `This agent has no tool named "`+tool+`"`, "16 KiB")
		}
		again, _, err := w.Submit(w.ctx, w.bot, largeCall("notify"), "key")
		testenv.Must(t, err)
		testenv.Equal(t, again.ID, first.ID)
		var stored int64
		testenv.Must(t, w.db.Read(w.ctx).Model(&models.Action{}).Count(&stored).Error)
		testenv.Equal(t, stored, 1)
		w.is(w.propose(proposal("absent", "{}")), api.StatusDenied, api.CodeToolNotAllowed)
		w.shop.saw(0, 0)
	})
}

func TestWhatAnAgentsDeniedCallsHoldIsBounded(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		// A refund without an order is denied, however large it is.
		var stored []*models.Action
		var err error
		for len(stored) < 25 && err == nil {
			var a *models.Action
			if a, _, err = w.Submit(w.ctx, w.bot, largeCall("refund"), ""); err == nil {
				stored = append(stored, a)
			}
		}
		w.refused(err, api.ProblemTooManyRequests, "denied in the last hour", "16 MiB")
		testenv.Equal(t, len(stored), 17)
		for _, a := range stored {
			w.is(w.process(a), api.StatusDenied, api.CodeInvalidArguments)
		}
		w.restart()
		for _, submission := range []api.Submission{largeCall("refund"), proposal("absent", "{}")} {
			_, _, err = w.Submit(w.ctx, w.bot, submission, "")
			w.refused(err, api.ProblemTooManyRequests, "16 MiB")
		}
		w.shop.saw(0, 0)

		w.is(w.refund("a", small), api.StatusSucceeded)
		w.submit(w.otherBot, largeCall("refund"))
		w.erase(stored[:2]...)
		testenv.Eventually(t, "there is room again", func() bool {
			_, _, err = w.Submit(w.ctx, w.bot, largeCall("notify"), "")
			return err == nil
		})
	})
}

func TestLargeCallsThatRunDoNotCountAsDenied(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		for range 20 {
			w.is(w.propose(largeCall("lookup")), api.StatusSucceeded)
		}
	})
}
