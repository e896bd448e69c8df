package web

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// CardView is a card as one person sees it.
type CardView struct {
	*inbox.Card
	Queue   Queue
	Refusal Refusal
}

// Refusal is a form that was turned down, kept so that nothing typed is lost.
type Refusal struct {
	Reason string
	Form   url.Values
}

// Version changes whenever the card would look different, the passing of time aside.
func (v CardView) Version() string {
	parts := []string{v.ReviewDigest, string(v.Action.Status), v.Action.BlockedBy, v.Action.Delay, v.CannotApprove, v.CannotReject}
	if v.Blocker != nil {
		parts = append(parts, string(v.Blocker.Status), v.Blocker.Summary)
	}
	for _, vote := range v.Votes {
		parts = append(parts, string(vote.Uncounted))
	}
	if v.Repeated != nil {
		parts = append(parts, string(v.Repeated.Status))
	}
	for _, neighbours := range []inbox.Neighbours{v.Duplicates, v.SameTarget, v.SameRun} {
		parts = append(parts, strconv.FormatInt(neighbours.More, 10))
		for _, other := range neighbours.Actions {
			parts = append(parts, other.ID, string(other.Status), other.Summary)
		}
	}
	return canon.Digest("card", struct {
		Parts    []string
		Events   int64
		Tally    dualcontrol.Tally
		Handling policy.Handling
		Pause    *calls.Refusal
		Grant    calls.GrantOffer
		Names    map[string]string
		Editable []policy.Argument
		Can      []bool
	}{parts, v.lastEvent(), v.Tally, v.Handling, v.Pause, v.Grant, v.Names, v.Editable, []bool{v.RunStopped, v.CanStopRun, v.MayCancel, v.CanSettle}})
}

// lastEvent is the id of the newest event, by which a page tells which of two copies of a card is the later.
func (v CardView) lastEvent() int64 {
	if len(v.Timeline) == 0 {
		return 0
	}
	return v.Timeline[len(v.Timeline)-1].ID
}

// facts returns what the review digest covers. For an action with none yet, it falls back on the row.
func (v CardView) facts() calls.Facts {
	if v.Revision == nil || v.Revision.Number < v.Action.EditedRevision {
		if v.FailedCheck != nil {
			return calls.Facts{Summary: v.FailedCheck.Facts.Summary, Amount: v.FailedCheck.Facts.Amount}
		}
		return calls.Facts{Summary: headline(v.Action), Amount: v.Action.Amount()}
	}
	return v.Revision.Facts
}

// read returns the facts to show of the targets. Where a check ended the action, they are the ones that made it fail.
func (v CardView) read() calls.Facts {
	if v.FailedCheck == nil {
		return v.facts()
	}
	facts := v.FailedCheck.Facts
	facts.Call = v.facts().Call
	return facts
}

func (v CardView) readAt() time.Time {
	if v.FailedCheck != nil {
		return v.FailedCheck.At
	}
	return v.Revision.ReadAt.Time()
}

// person returns the name and address of someone whom the card mentions.
func (v CardView) person(email string) string {
	return cmp.Or((&models.Person{Email: email, Name: v.Names[email]}).Label(), "A reviewer")
}

// explanation is the agent's, with the name of whoever ended the action.
func (v CardView) explanation() string {
	a := *v.Action
	if a.DecidedBy != "" {
		a.DecidedBy = v.person(a.DecidedBy)
	}
	return describe.Explanation(&a)
}

// hiddenOriginal returns the action that this one may repeat, if the list of duplicates only counts it.
func (v CardView) hiddenOriginal() *models.Action {
	if v.Repeated == nil || slices.ContainsFunc(v.Duplicates.Actions, func(a *models.Action) bool { return a.ID == v.Repeated.ID }) {
		return nil
	}
	return v.Repeated
}

// otherDuplicates does not count the hidden original a second time.
func (v CardView) otherDuplicates() inbox.Neighbours {
	others := v.Duplicates
	if v.hiddenOriginal() != nil {
		others.More--
	}
	return others
}

func (v CardView) pending() bool { return v.Action.Status == api.StatusPending }

func (v CardView) formURL(name string) string {
	return v.Queue.url("/actions/" + v.Action.ID + "/" + name)
}

func (v CardView) signInAgainURL() string {
	return Credentials{Next: v.Queue.CardURL(v.Action.ID), Again: true}.at("/signin")
}

func (v CardView) approveLabel() string {
	return strings.TrimSpace("Approve " + formatAmount(v.facts().Amount))
}

func (v CardView) resolvable() bool { return v.CanSettle && v.Action.Status == api.StatusUnknown }

// current reports whether the facts are those of the present arguments, which they are not between an edit and its check.
func (v CardView) current() bool { return v.Revision != nil && v.Revision.Number == v.Action.Revision }

// typed returns a field of a refused form, for the sheet that it came from.
func (v CardView) typed(sheet, field string) string {
	if v.Refusal.Form.Get("sheet") != sheet {
		return ""
	}
	return v.Refusal.Form.Get(field)
}

func unless(allowed bool, obstacle string) string {
	if allowed {
		return ""
	}
	return obstacle
}

// approvalOf returns the vote that fills a seat.
func (v CardView) approvalOf(seat dualcontrol.Seat) *votes.Cast {
	for i, vote := range v.Votes {
		if seat.Taken && vote.PersonID == seat.Holder && vote.Vote.Vote == api.Approve && vote.Uncounted == "" {
			return &v.Votes[i]
		}
	}
	return nil
}

// seconders returns the approvals that count without a seat, since an editor cannot approve alone.
func (v CardView) seconders() []votes.Cast {
	return slices.DeleteFunc(slices.Clone(v.Votes), func(vote votes.Cast) bool {
		return vote.Vote.Vote != api.Approve || vote.Uncounted != "" || len(vote.Seats) > 0
	})
}

func (v CardView) uncountedVotes() []votes.Cast {
	return slices.DeleteFunc(slices.Clone(v.Votes), func(vote votes.Cast) bool { return vote.Uncounted == "" })
}

// seatings leaves out a rule that asks only for any reviewer where a stricter one already implies it.
func (v CardView) seatings() []dualcontrol.Assignment {
	var shown []dualcontrol.Assignment
	for i, rule := range v.Tally.Rules {
		implied := false
		for j, other := range v.Tally.Rules {
			stricter := len(other.Seats) > len(rule.Seats) || (len(other.Seats) == len(rule.Seats) && (hasGroup(other) || j < i))
			implied = implied || (!hasGroup(rule) && stricter && seatsAllOf(other, rule))
		}
		if !implied {
			shown = append(shown, rule)
		}
	}
	return shown
}

// seatsAllOf reports whether showing one rule shows everyone who is seated in another.
func seatsAllOf(rule, other dualcontrol.Assignment) bool {
	return !slices.ContainsFunc(other.Seats, func(seat dualcontrol.Seat) bool {
		return seat.Taken && !slices.ContainsFunc(rule.Seats, func(own dualcontrol.Seat) bool { return own.Holder == seat.Holder })
	})
}

func hasGroup(rule dualcontrol.Assignment) bool {
	return slices.ContainsFunc(rule.Seats, func(seat dualcontrol.Seat) bool { return seat.Group != dualcontrol.AnyReviewer })
}

func (v CardView) targetNoun() string {
	for _, target := range v.facts().Targets {
		if target.Lock {
			return target.Name
		}
	}
	return "target"
}

func requestText(request calls.Request) string {
	lines := []string{request.Method + " " + request.URL.String()}
	for _, name := range slices.Sorted(maps.Keys(request.Headers)) {
		lines = append(lines, name+": "+request.Headers[name].String())
	}
	if len(request.Body) > 0 {
		lines = append(lines, "", indented(request.Body))
	}
	if request.Form != "" {
		lines = append(lines, "", strings.ReplaceAll(request.Form, "&", "&\n"))
	}
	return strings.Join(lines, "\n")
}

func watchedNames(target calls.Target) string {
	if target.Watched == nil {
		return "any field"
	}
	return strings.Join(slices.Sorted(maps.Keys(target.Watched)), ", ")
}
