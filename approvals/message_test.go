package approvals_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

func TestMessageSaysWhoseApprovalIsMissing(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		const support, finance, anyone = "{group: support, count: 1}", "{group: finance, count: 1}", "{count: 1}"
		for _, c := range []struct {
			rules  []string
			voters []auth.Caller
			want   string
		}{
			{nil, nil, "1 approval, from any reviewer"},
			{[]string{"{count: 2}"}, nil, "2 approvals, from any reviewer"},
			{[]string{"{group: finance, count: 2}"}, nil, "2 approvals, from finance"},
			{[]string{support + "," + finance, anyone}, nil, "2 approvals, from support and finance"},
			{[]string{support + "," + finance, anyone}, []auth.Caller{w.sam}, "1 more approval, from finance"},
			{[]string{support + "," + finance}, []auth.Caller{w.bo}, "1 more approval, from support or finance"},
			{[]string{finance, anyone}, nil, "1 approval, from finance"},
			{[]string{finance + "," + anyone}, nil, "2 approvals, from finance and another reviewer"},
			{[]string{finance + "," + anyone}, []auth.Caller{w.fay}, "1 more approval, from any reviewer"},
			{[]string{support + "," + finance + "," + anyone}, []auth.Caller{w.sam}, "2 more approvals, from finance and another reviewer"},
		} {
			var rules strings.Builder
			for i, seats := range c.rules {
				fmt.Fprintf(&rules, "  - {name: rule-%d, tools: [refund], decision: ask, approvers: [%s]}\n", i, seats)
			}
			w.publish(rules.String())
			a := w.approve(w.refund("a", medium), c.voters...)
			testenv.Equal(t, describe.Message(a), "Waiting for "+c.want+". Not executed yet; do not submit it again.")
		}
	})
}

func TestMessageSaysWhatHappenedAndWhetherToTryAgain(t *testing.T) {
	t.Parallel()
	const wait, ifWanted = " Not executed yet; do not submit it again.", " Nothing was executed. Submit it again only if it is still wanted."
	for want, a := range map[string]models.Action{
		"Being checked against the policy." + wait:                          {Status: api.StatusSubmitted},
		"Approved, and about to run." + wait:                                {Status: api.StatusApproved, RunBy: 1},
		"The tool is running. Wait for the result; do not submit it again.": {Status: api.StatusRunning},
		"Executed successfully. Do not submit it again.":                    {Status: api.StatusSucceeded},
		"Cancelled by bot." + ifWanted:                                      {Status: api.StatusCancelled, DecidedBy: "bot"},
		"Its target kept changing, so it was given up." + ifWanted:          {Status: api.StatusStale},
		"It was not approved in time." + ifWanted:                           {Status: api.StatusExpired, Code: api.CodeReviewExpired},
		"It was approved, but could not be run in time." + ifWanted:         {Status: api.StatusExpired, Code: api.CodeRunWindowExpired},
		"Rejected by sam. Nothing was executed. Do not try it again.":       {Status: api.StatusRejected, DecidedBy: "sam"},
		"Failed: the connection was refused. It had no effect. You may try again later.": {
			Status: api.StatusFailed, Code: api.CodeToolUnreachable, Detail: "the connection was refused",
		},
		"Its target changed, so it needs review again. Waiting for 1 approval, from finance." + wait: {
			Status: api.StatusPending, Code: api.CodeTargetChanged, ApprovalsNeeded: 1, WaitingFor: []string{"finance"},
		},
	} {
		testenv.Equal(t, describe.Message(&a), want)
	}
}
