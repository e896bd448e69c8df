package replay

import (
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
)

const maxExamples = 3

// Gap is a reason why an action cannot be replayed.
type Gap string

// The gaps. The first two depend on the candidate.
const (
	GapTargets   Gap = "targets_not_stored"
	GapHook      Gap = "hook"
	GapErased    Gap = "erased"
	GapUndecided Gap = "undecided"
	GapRun       Gap = "run_limit_or_pause"
	GapOvertaken Gap = "overtaken"
	GapApprover  Gap = "no_approver"
)

// Cause says in words why the action was not replayed.
func (g Gap) Cause() string {
	return map[Gap]string{
		GapTargets:   "the candidate needs a target, or an upstream's schema, that was not stored",
		GapHook:      "the candidate would ask a hook",
		GapErased:    "erased",
		GapUndecided: "policy never gave a verdict",
		GapRun:       "stopped by a run's limit, a pause or a revoked agent",
		GapApprover:  "the person whom a rule named could not approve",
		GapOvertaken: "a later check overtook the verdict",
	}[g]
}

// Report is what a candidate would change. It holds ids, counts and sums, and no argument or document.
type Report struct {
	Candidate string `json:"candidate"`
	// Actions is those that are unchanged, changed or not replayed. One can have several changes.
	Actions      int               `json:"actions"`
	Unchanged    int               `json:"unchanged"`
	Changes      map[Change]*Group `json:"changes"`
	ReviewsSaved int               `json:"reviews_saved"`
	ReviewsAdded int               `json:"reviews_added"`

	// Loosened is what would still go to review, but on terms that are milder in some way.
	Loosened Group `json:"loosened"`

	// LetThrough is what would now run with no one asked. The three after it are parts of it.
	LetThrough         Group `json:"let_through"`
	LetThroughRejected Group `json:"let_through_rejected"`
	LetThroughEdited   Group `json:"let_through_edited"`
	LetThroughDenied   Group `json:"let_through_denied"`
	// Stopped is what would now be denied. The two after it are parts of it.
	Stopped          Group `json:"stopped"`
	StoppedSucceeded Group `json:"stopped_succeeded"`
	StoppedByError   Group `json:"stopped_by_policy_error"`

	NotReplayed map[Gap]*Group `json:"not_replayed"`
}

// Group is some actions.
type Group struct {
	Count    int      `json:"count"`
	Money    Money    `json:"minor_by_currency"`
	Examples []string `json:"examples"`
}

// Money is a sum of minor units for each currency.
type Money map[string]*big.Int

func (m Money) String() string {
	var sums []string
	for _, code := range slices.Sorted(maps.Keys(m)) {
		sums = append(sums, money.Sum{Currency: code}.Plus(m[code]).String())
	}
	return strings.Join(sums, " and ")
}

func (g Group) String() string {
	if len(g.Money) == 0 {
		return strconv.Itoa(g.Count)
	}
	return strconv.Itoa(g.Count) + ", worth " + g.Money.String()
}

func (g *Group) addIf(applies bool, id string, amount *api.Amount) {
	if !applies {
		return
	}
	if g.Count++; len(g.Examples) < maxExamples {
		g.Examples = append(g.Examples, id)
	}
	if amount == nil {
		return
	}
	if g.Money == nil {
		g.Money = Money{}
	}
	sum := big.NewInt(amount.Minor)
	if earlier := g.Money[amount.Currency]; earlier != nil {
		sum.Add(sum, earlier)
	}
	g.Money[amount.Currency] = sum
}

func addTo[Key comparable](groups map[Key]*Group, key Key, id string, amount *api.Amount) {
	if groups[key] == nil {
		groups[key] = &Group{}
	}
	groups[key].addIf(true, id, amount)
}

func (a Action) amount() *api.Amount {
	switch {
	case a.Facts != nil:
		return a.Facts.Amount
	case a.Counted.Currency != "":
		return &a.Counted
	}
	return nil
}

func (r *Report) skip(a Action) {
	r.Actions++
	addTo(r.NotReplayed, a.Gap, a.ID, a.amount())
}

func (r *Report) compare(a Action, now policy.Outcome) {
	r.Actions++
	changes, amount := changesOf(a, now), now.Facts.Amount
	if len(changes) == 0 {
		r.Unchanged++
		return
	}
	if amount == nil {
		amount = a.amount()
	}
	for _, change := range changes {
		addTo(r.Changes, change, a.ID, amount)
	}
	r.Loosened.addIf(slices.ContainsFunc(changes, Change.loosens), a.ID, amount)
	switch reviewed := a.Decision == policy.Ask && !a.Granted; {
	case reviewed && now.Decision != policy.Ask:
		r.ReviewsSaved++
	case now.Decision == policy.Ask && (a.Decision != policy.Ask || (a.Granted && now.Grant.Scope == "")):
		r.ReviewsAdded++
	}
	allowed, denied := now.Decision == policy.Allow, now.Decision == policy.Deny
	r.LetThrough.addIf(allowed, a.ID, amount)
	r.LetThroughRejected.addIf(allowed && a.Status == api.StatusRejected, a.ID, amount)
	r.LetThroughEdited.addIf(allowed && a.Edited, a.ID, amount)
	r.LetThroughDenied.addIf(allowed && a.Decision == policy.Deny, a.ID, amount)
	r.Stopped.addIf(denied, a.ID, amount)
	r.StoppedSucceeded.addIf(denied && a.Status == api.StatusSucceeded, a.ID, amount)
	r.StoppedByError.addIf(now.Code == api.CodePolicyError, a.ID, amount)
}

// Skipped counts the actions that were not replayed.
func (r Report) Skipped() (count int) {
	for _, group := range r.NotReplayed {
		count += group.Count
	}
	return count
}

// Preview is a report that was made within bounds, for people who are waiting to decide.
type Preview struct {
	Report Report `json:"report"`
	// From and To are the period that it covers.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Partial is true if a bound made that period shorter than was asked for.
	Partial bool `json:"partial,omitzero"`
	// LowTotals is true if the totals of `over` rules lack some actions from before the period.
	LowTotals bool `json:"low_totals,omitzero"`
}
