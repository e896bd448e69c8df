package notify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy/calls"
)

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

// letter is a message in words for people. Only its items hold text that Twokey did not write.
type letter struct {
	Title, Lead string
	Items       []item
	// More stands for the items that were left out.
	More, Inbox string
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
