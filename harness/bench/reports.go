package bench

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

const (
	reportActions = 1_000_000
	// The rate is steady, so a tenth of the actions is the last tenth of this.
	reportPeriod  = 365 * 24 * time.Hour
	reportPending = 200
	reportSamples = 15

	pageTarget, insightsTarget = 100 * time.Millisecond, 500 * time.Millisecond
)

// reportPage is a page to time, with some text that it must hold. One without a target is only noted.
type reportPage struct {
	name    string
	session *http.Cookie
	path    string
	holds   string
	target  time.Duration
}

func reportPages(reviewer, auditor *http.Cookie, rareOrder int) []reportPage {
	const row, none = "history-title", "No action matches"
	now, rare := time.Now().UTC(), fmt.Sprint(rareOrder)
	month := "from=" + now.AddDate(0, 0, -31).Format(time.DateOnly) + "&to=" + now.AddDate(0, 0, -1).Format(time.DateOnly)
	// In these zones, no day begins where a segment does.
	far, odd := month+"&tz=America/Los_Angeles", month+"&tz=Asia/Kathmandu"
	week := "from=" + now.AddDate(0, 0, -13).Format(time.DateOnly) + "&to=" + now.AddDate(0, 0, -7).Format(time.DateOnly)
	return []reportPage{
		{"inbox, reviewer", reviewer, "/", `class="row"`, pageTarget},
		{"inbox, auditor", auditor, "/", `class="row"`, pageTarget},
		{"needs attention", auditor, "/?tab=attention", "Nothing needs attention", pageTarget},
		{"inbox search", reviewer, "/?q=9500007", "#9500007", pageTarget},
		{"history, auditor", auditor, "/history", "All proposed", pageTarget},
		{"history, reviewer", reviewer, "/history", "All proposed", pageTarget},
		{"history of a month", auditor, "/history?" + month, "All proposed", pageTarget},
		{"a month in a zone", auditor, "/history?" + odd, "All proposed", pageTarget},
		{"a month, reviewer", reviewer, "/history?" + far, "All proposed", pageTarget},
		{"a month by decision", auditor, "/history?date=decided&" + far, "All proposed", pageTarget},
		{"a month by finish and amount", auditor, "/history?date=finished&min=%24500&" + odd, "All proposed", pageTarget},
		{"a month by approver", auditor, "/history?date=decided&approved_by=support-1@example.com&" + far, "All proposed", pageTarget},
		{"a month by rejecter, reviewer", reviewer, "/history?date=voted&rejected_by=support-4@example.com&" + odd, "All proposed", pageTarget},
		{"a month by rule and review", auditor, "/history?rule=medium&review=decided&" + far, "All proposed", pageTarget},
		{"a month by common target", auditor, "/history?target=order&" + far, "All proposed", pageTarget},
		{"a month by common word", auditor, "/history?q=refund&" + far, "All proposed", pageTarget},
		{"a month by common word, reviewer", reviewer, "/history?date=decided&q=refund&" + far, "All proposed", pageTarget},
		{"a week by approver and amount", auditor, "/history?date=decided&approved_by=finance-1@example.com&min=500&tz=Asia/Kolkata&" + week, row, pageTarget},
		{"history by approver", auditor, "/history?approved_by=finance-1@example.com", row, pageTarget},
		{"history by status and agent", auditor, "/history?status=rejected,denied&agent=bot-1", row, pageTarget},
		{"history by amount", auditor, "/history?min=1000", row, pageTarget},
		{"history by reviewer", auditor, "/history?reviewer=finance-1", row, pageTarget},
		{"history by target", auditor, "/history?target=order:%23" + rare, "order #" + rare, pageTarget},
		{"search, rare word", auditor, "/history?q=" + rare, "order #" + rare, pageTarget},
		{"search, rare word, reviewer", reviewer, "/history?q=" + rare, "order #" + rare, pageTarget},
		{"search, common word", auditor, "/history?q=refund", row, pageTarget},
		{"search, no match", auditor, "/history?q=chargeback", none, pageTarget},
		{"insights, 30 days", auditor, "/insights", "Median decision", insightsTarget},
		{"insights, 24 hours in a zone", auditor, "/insights?period=24h&tz=Asia/Kathmandu", "Median decision", insightsTarget},
		{"insights, 30 days in a zone", auditor, "/insights?period=30d&tz=America/Los_Angeles", "Median decision", insightsTarget},
		{"insights, 52 weeks", auditor, "/insights?period=52w", "Median decision", 0},
		{"search, common word, all totals", auditor, "/history?q=refund&totals=all", row, 0},
	}
}

func reports(ctx context.Context, setup Setup) error {
	large := setup.scaled(reportActions)
	small, gap := large/10, reportPeriod/time.Duration(large)
	fmt.Fprintf(setup.Out, "%d actions a day, for 36.5 days and then for 365, and %d pending. Medians of %d loads; * marks partial totals.\n",
		large/365, reportPending, reportSamples)
	return officePlan.onEach(ctx, setup, func(r *rig) error {
		reviewer, err := r.signIn(ctx, "sam@example.com", "--role", "reviewer", "--group", "support")
		if err != nil {
			return err
		}
		auditor, err := r.signIn(ctx, "ada@example.com", "--role", "auditor")
		if err != nil {
			return err
		}
		templates, err := r.usualDay(ctx)
		if err == nil {
			_, err = r.backlog(ctx, reportPending)
		}
		if err != nil {
			return err
		}
		pages, now := reportPages(reviewer, auditor, cloneOrder(small/200*100+firstReviewed)), time.Now()
		var before []time.Duration
		for _, grow := range [][2]int{{0, small}, {small, large}} {
			building, err := r.grow(ctx, cloning{templates: templates, first: grow[0], end: grow[1], before: now, gap: gap})
			if err != nil {
				return err
			}
			r.note(fmt.Sprintf("building the segments of %d actions", grow[1]), building.Round(100*time.Millisecond).String())
			for i, page := range pages {
				took, name, err := r.timePage(ctx, page)
				switch {
				case err != nil:
					return err
				case grow[0] == 0:
					before = append(before, took)
				case page.target == 0:
					r.note(fmt.Sprintf("%s (%s at a tenth)", name, millis(before[i])), millis(took))
				default:
					r.judge(fmt.Sprintf("%s (%s at a tenth)", name, millis(before[i])), millis(took),
						"at most twice that, and "+page.target.String(), took <= min(2*before[i], page.target))
				}
			}
		}
		return nil
	})
}

func (r *rig) timePage(ctx context.Context, page reportPage) (median time.Duration, name string, err error) {
	var samples []time.Duration
	for len(samples) < reportSamples && (page.target > 0 || len(samples) < 3) {
		took, html, err := fetchPage(ctx, r.url+page.path, page.session, page.holds)
		if err != nil {
			return 0, "", err
		}
		samples, name = append(samples, took), page.name
		if strings.Contains(html, "partial-totals") {
			if strings.Contains(page.path, "from=") {
				return 0, "", fmt.Errorf("%s has partial totals for a period of at most a month", page.path)
			}
			name += "*"
		}
	}
	return percentile(samples, 50), name, nil
}

// Of a hundred actions, the first 45 are reads and the next 25 allowed refunds. Then come 23 with
// one vote, 5 with two, and 2 that are denied.
const firstRefund, firstReviewed, firstLarge, firstDenied = 45, 70, 93, 98

// usualDay takes a hundred real actions to their ends, and returns their ids.
func (r *rig) usualDay(ctx context.Context) (ids []string, err error) {
	var voters []*client.Client
	for i, group := range []string{"support", "support", "support", "support", "support", "finance", "finance"} {
		token, err := r.AddPerson(ctx, fmt.Sprintf("%s-%d@example.com", group, i%5), "--role", "reviewer", "--group", group)
		if err != nil {
			return nil, err
		}
		voters = append(voters, r.client(token))
	}
	for i := range 100 {
		dollars, status, vote := i, api.StatusSucceeded, api.Approve
		var deciders []*client.Client
		switch {
		case i >= firstDenied:
			dollars, status = 200*i, api.StatusDenied
		case i >= firstLarge:
			dollars, status, deciders = 20*i, api.StatusPending, []*client.Client{voters[i%5], voters[5+i%2]}
		case i >= firstReviewed:
			dollars, status, deciders = 5*i, api.StatusPending, []*client.Client{voters[i%5]}
			if i%7 == 4 {
				vote = api.Reject
			}
		}
		submission := officeRefund(firstTemplateOrder+i, dollars, []string{"USD", "EUR", "GBP"}[i%3])
		if i < firstRefund {
			submission.Tool = "get_order"
		}
		action, err := r.propose(ctx, r.key(i), submission, status)
		for _, voter := range deciders {
			if err == nil {
				_, err = voter.Vote(ctx, action.ID, api.Ballot{Vote: vote, ReviewDigest: action.ReviewDigest, Comment: "As agreed."})
			}
		}
		if err == nil {
			_, err = r.client(r.key(i)).Wait(ctx, action.ID)
		}
		if err != nil {
			return nil, err
		}
		ids = append(ids, action.ID)
	}
	return ids, nil
}
