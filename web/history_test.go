package web

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/models"
)

func TestShortcutsAreTheReadersDays(t *testing.T) {
	losAngeles, err := zone.Load("America/Los_Angeles")
	testenv.Must(t, err)
	filter := reports.HistoryFilter{Date: "decided", Since: "2026-01-01T00:00:00Z", Zone: losAngeles.String()}
	periods := map[string]string{}
	// It is Thursday 31 December there, at 18:45.
	now := time.Date(2027, 1, 1, 2, 45, 0, 0, time.UTC).In(losAngeles)
	for _, link := range shortcutsAt(now) {
		address, err := url.Parse(ShortcutURL(filter, link.name, now))
		testenv.Must(t, err)
		f := reports.FilterOf(address.Query())
		testenv.Equal(t, []string{f.Zone, f.Date, f.Since}, []string{"America/Los_Angeles", "decided", ""})
		periods[link.label] = f.From + " " + f.To
	}
	testenv.Equal(t, periods, map[string]string{
		"All time": " ", "Today": "2026-12-31 2026-12-31", "7 days": "2026-12-25 2026-12-31", "Last week": "2026-12-21 2026-12-27",
		"This month": "2026-12-01 2026-12-31", "Last month": "2026-11-01 2026-11-30",
	})
}

func TestARowSaysWhatDecidedItAndWhichVotesDidNotCount(t *testing.T) {
	ana := reports.HistoryVote{Voter: models.Person{Name: "Ana", Email: "ana@x"}, Vote: api.Approve}
	rejection := reports.HistoryVote{Voter: models.Person{Email: "rex@x"}, Vote: api.Reject}
	disabled := reports.HistoryVote{Voter: models.Person{Email: "di@x"}, Vote: api.Approve, Uncounted: api.UncountedVoterDisabled}
	for want, c := range map[string]struct {
		action models.Action
		votes  []reports.HistoryVote
	}{
		"Approved by Ana (ana@x); Not counted: di@x (voter disabled or reset)": {
			models.Action{Status: api.StatusSucceeded, DecidedAt: 2}, []reports.HistoryVote{disabled, ana},
		},
		"Rejected by rex@x; Had an approval from Ana (ana@x)": {
			models.Action{Status: api.StatusRejected, DecidedAt: 2}, []reports.HistoryVote{ana, rejection},
		},
		"Approved by Ana (ana@x); Cancelled by bot": {
			models.Action{Status: api.StatusCancelled, DecidedAt: 2, DecidedBy: "bot"}, []reports.HistoryVote{ana},
		},
		"1 of 2 approvals from Ana (ana@x)": {
			models.Action{Status: api.StatusPending, ApprovalsGiven: 1, ApprovalsNeeded: 2}, []reports.HistoryVote{ana},
		},
		"Cancelled by bot":                      {action: models.Action{Status: api.StatusCancelled, DecidedBy: "bot"}},
		"Its run was stopped; Cancelled by bot": {action: models.Action{Status: api.StatusCancelled, Code: api.CodeRunStopped, DecidedBy: "bot"}},
		"Nobody decided in time":                {action: models.Action{Status: api.StatusExpired, ParkedAt: 1}},
		"Ended before a decision":               {action: models.Action{Status: api.StatusFailed}},
		"Allowed by policy":                     {action: models.Action{Status: api.StatusFailed, ApprovedAt: 1}},
	} {
		var lines []string
		for _, line := range decisionLines(reports.HistoryRow{Action: &c.action, Votes: c.votes}) {
			lines = append(lines, strings.TrimSpace(line.words+" "+line.names+" "+line.note))
		}
		testenv.Equal(t, strings.Join(lines, "; "), want)
	}
}

func TestALongWaitKeepsItsHours(t *testing.T) {
	testenv.Equal(t, []string{formatWait(67 * time.Hour), formatWait(96 * time.Hour), formatWait(47 * time.Hour)}, []string{"2 d 19 h", "4 d", "47 h"})
}
