package web

import (
	"cmp"
	"fmt"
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
	"github.com/twokey/twokey/audit"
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
	parts := []string{v.ReviewDigest, string(v.Action.Status), v.Action.BlockedBy, v.Action.Delay, v.CannotApprove, v.CannotReject, v.Signing}
	parts = append(parts, strconv.Itoa(len(v.Action.Notes)), strconv.FormatBool(v.CanAsk))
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
	}{parts, v.lastEvent(), v.Tally, v.Handling, v.Pause, v.Grant, v.Names, v.Editable, []bool{v.RunStopped, v.CanStopRun, v.MayCancel, v.CanSettle, v.CanCollect}})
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
	if a.DecidedBy != "" && !a.Reported() {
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
	label := strings.TrimSpace("Approve " + formatAmount(v.facts().Amount))
	if v.Action.Terms.Passkey {
		return label + " with a passkey"
	}
	return label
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
			implied = implied || (!hasGroup(rule) && rule.Step() == 0 && stricter && seatsAllOf(other, rule))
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
	if len(request.AddToBody) > 0 {
		lines = append(lines, "", "Added to the body as it is sent:")
	}
	for _, field := range slices.Sorted(maps.Keys(request.AddToBody)) {
		lines = append(lines, field+": {{ "+request.AddToBody[field]+" }}")
	}
	if request.Service != nil {
		lines = append(lines, "")
	}
	for _, setting := range request.Service.Settings() {
		lines = append(lines, setting.Name+": "+setting.Value)
	}
	return strings.Join(lines, "\n")
}

func watchNote(target calls.Target) string {
	switch {
	case target.Watched == nil:
		return "A change to any field voids the approvals."
	case len(target.Watched) == 0:
		return "None of its fields is watched."
	}
	return "A change to " + strings.Join(slices.Sorted(maps.Keys(target.Watched)), ", ") + " voids the approvals."
}

func (v CardView) editors() string {
	names := make([]string, len(v.Action.Editors))
	for i, email := range v.Action.Editors {
		names[i] = v.person(email)
	}
	return strings.Join(names, ", ")
}

// amountStep says which way an edit moved the amount, or is empty.
func amountStep(before, after inbox.Proposed) string {
	was, is := before.Amount, after.Amount
	switch {
	case was == nil || is == nil || was.Currency != is.Currency || was.Minor == is.Minor:
		return ""
	case is.Minor > was.Minor:
		return "up " + formatAmount(&api.Amount{Minor: is.Minor - was.Minor, Currency: is.Currency})
	}
	return "down " + formatAmount(&api.Amount{Minor: was.Minor - is.Minor, Currency: is.Currency})
}

func (v CardView) justEdited() bool { return v.Action.EditedRevision == v.Revision.Number }

func (v CardView) changeHeading() string {
	if v.justEdited() {
		return "Also changed, and not by the edit"
	}
	if slices.ContainsFunc(v.Votes, func(vote votes.Cast) bool { return vote.Revision == v.Previous.Number }) {
		return "Changed since it was approved"
	}
	return "Changed since it was first checked"
}

// outsideChanges returns what no editor changed: in the present revision, and in all those before it.
func (v CardView) outsideChanges() (latest, earlier change) {
	if v.First != nil {
		earlier = changeBetween(v.First, v.Previous)
	}
	return changeBetween(v.Previous, v.Revision), earlier
}

// lastChanges returns how the facts that ended the action differ from those that were reviewed.
func (v CardView) lastChanges() change {
	check := v.FailedCheck
	if check == nil || check.Reviewed == nil {
		return change{}
	}
	before, after := &models.Revision{Facts: *check.Reviewed}, &models.Revision{Facts: check.Facts}
	after.Facts.Call = before.Facts.Call // A check that fails makes no call.
	return changeBetween(before, after)
}

func scopeText(scope api.GrantScope) string {
	if scope == api.GrantTool {
		return "this tool"
	}
	return "this exact call"
}

// grantChoice is one way to approve. Its scope is empty for an approval that grants nothing.
type grantChoice struct {
	scope       api.GrantScope
	label, hint string
}

func (v CardView) grantChoices() []grantChoice {
	choices := []grantChoice{
		{"", "Just this once", "The next call asks again."},
		{api.GrantCall, "This exact call, for the rest of the run", "It may repeat with the same arguments, unasked."},
		{api.GrantTool, "This tool, for the rest of the run", v.Action.Tool + " may run with other arguments, unasked."},
	}
	return slices.DeleteFunc(choices, func(c grantChoice) bool { return c.scope != "" && !v.Grant.Covers(c.scope) })
}

// grantKey is the id of the choices. A live update keeps an element whose id
// stays, so a choice lasts exactly as long as the revision and offer that it was made for.
func (v CardView) grantKey() string {
	return fmt.Sprintf("grant-%d-%s-%d-%s", v.Action.Revision, v.Grant.Scope, v.Grant.ExpiresMillis, v.ReviewDigest)
}

// chosenGrant returns the choice of a refused form, if that was about the revision now shown.
func (v CardView) chosenGrant() api.GrantScope {
	if scope := api.GrantScope(v.typed("approve", "grant")); v.typed("approve", "review_digest") == v.ReviewDigest && v.Grant.Covers(scope) {
		return scope
	}
	return ""
}

// grantUse returns the details of the event in which the action's grant let it through.
func (v CardView) grantUse() audit.Details {
	for _, event := range slices.Backward(v.Timeline) {
		if audit.Type(event.Type) == audit.GrantUsed {
			return detailsOf(event)
		}
	}
	return audit.Details{}
}
