package chaos

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func second(n int) time.Time { return time.Unix(1_800_000_000+int64(n), 0) }

// sample is a faultless record of one conditional refund, with its parts at hand.
type sample struct {
	*record
	a *action
	r *review
	e *effect
}

func newSample() sample {
	asked := refund{Ticket: "t", Order: "o", Amount: reviewed}
	r := &review{revision: 1, card: "card_0", deadline: second(5), votes: []vote{
		{"sam", api.Approve, second(1), second(2)}, {"fay", api.Approve, second(3), second(4)},
	}}
	a := &action{refund: asked, tool: tool{conditional: true}, id: "act", reviews: []*review{r}, end: api.StatusSucceeded}
	a.key, a.revision = "act-1", 1
	ledger := []effect{{refund: asked, key: "act-1", card: "card_0", read: second(7), firstCall: second(8), at: second(9)}}
	return sample{&record{actions: []*action{a}, ledger: ledger}, a, r, &ledger[0]}
}

// store has Twokey hold all that it acknowledged, where the case has not said otherwise.
func (s sample) store() {
	held, votes := map[string][]stored{}, map[storedVote]bool{}
	for _, a := range s.actions {
		held[a.Ticket] = append(held[a.Ticket], stored{a.id, a.end})
	}
	for _, cast := range s.r.votes {
		votes[storedVote{"act", s.r.revision, cast.voter, cast.vote}] = true
	}
	maps.Copy(held, s.stored)
	maps.Copy(votes, s.storedVotes)
	s.stored, s.storedVotes = held, votes
}

func (s sample) amount(amount int) { s.a.Amount, s.e.Amount = amount, amount }

func (s sample) routed(route routing) sample {
	s.a.Routing, s.e.Routing = route, route
	return s
}

// stoodIn has the manager take support's seat, of a refund that escalates at the given second.
func (s sample) stoodIn(escalates int) {
	s.routed(escalating).r.votes[0].voter, s.r.deadline = manager, second(escalates).Add(reviewTime-escalateAfter)
}

// paidBefore adds an allowed refund, paid at the given time.
func (s sample) paidBefore(order string, at time.Time) {
	other := &action{refund: refund{Ticket: "u", Order: order, Amount: allowed}, id: "other", key: "other-1", end: api.StatusSucceeded}
	s.actions, s.ledger = append(s.actions, other), append([]effect{{refund: other.refund, key: "other-1", at: at}}, s.ledger...)
}

// retried adds a twin of an allowed refund, which is paid if it succeeded.
func (s sample) retried(end api.Status) {
	s.amount(allowed)
	s.a.unkeyed, s.a.reviews = true, nil
	twin := &action{refund: s.a.refund, unkeyed: true, id: "twin", key: "twin-1", end: end}
	s.actions = append(s.actions, twin)
	if end == api.StatusSucceeded {
		s.ledger = append(s.ledger, effect{refund: twin.refund, key: twin.key})
	}
}

func (s sample) unpaid(end api.Status, code api.Code) sample {
	s.a.end, s.a.code, s.ledger = end, code, nil
	return s
}

// expired has the run window close, between seconds 21 and 24.
func (s sample) expired() sample {
	s.a.ended = second(25)
	return s.unpaid(api.StatusExpired, api.CodeRunWindowExpired)
}

func (s sample) struck(from, until int) {
	s.faults = []strike{{outage: span{second(from), second(until)}}}
}

// beside adds an action that no one approved, and that ended at the given second.
func (s sample) beside(order string, ended int) {
	other := &action{refund: refund{Ticket: "u", Order: order}, id: "other", end: api.StatusFailed, ended: second(ended)}
	s.actions = append(s.actions, other)
}

// acceptedOnly has the shop answer 202, and the job fail.
func (s sample) acceptedOnly(code api.Code) sample {
	s.a.accepted, s.a.refused = true, true
	return s.unpaid(api.StatusSucceeded, code)
}

func TestEachRuleCatchesItsOwnCasesAndNoOthers(t *testing.T) {
	t.Parallel()
	cases := map[rule]map[string]func(sample){
		"": {
			"as it is":                         func(sample) {},
			"one approver in both groups":      func(s sample) { s.r.votes[0].voter = "bo" },
			"in order":                         func(s sample) { s.routed(inOrder) },
			"a stand-in after the escalation":  func(s sample) { s.stoodIn(2) },
			"allowed":                          func(s sample) { s.amount(allowed); s.a.reviews = nil },
			"allowed, with one approval":       func(s sample) { s.amount(allowed); s.r.votes = s.r.votes[:1] },
			"acknowledged after the effect":    func(s sample) { s.r.votes[1].acknowledged = second(60) },
			"another card, without If-Match":   func(s sample) { s.a.tool.conditional, s.e.card = false, "card_1" },
			"committed in time, and sent late": func(s sample) { s.e.firstCall = second(4).Add(runWithin + inFlight) },
			"cancelled and not paid":           func(s sample) { s.a.cancelled, s.a.end, s.ledger = true, api.StatusCancelled, nil },
			"after another write":              func(s sample) { s.paidBefore("o", second(6)) },
			"beside a write to another order":  func(s sample) { s.paidBefore("p", second(8)) },
			"a retry that was rejected":        func(s sample) { s.retried(api.StatusRejected) },
			"paid by the retry alone":          func(s sample) { s.unpaid(api.StatusFailed, api.CodeToolError).retried(api.StatusSucceeded) },
			"accepted and not confirmed":       func(s sample) { s.acceptedOnly(api.CodeAccepted) },
			"refused for good":                 func(s sample) { s.unpaid(api.StatusFailed, api.CodeToolError).a.refused = true },
			"unknown, and found not paid":      func(s sample) { s.unpaid(api.StatusFailed, "").a.wasUnknown = true },
			"stale":                            func(s sample) { s.unpaid(api.StatusStale, "") },
			"half approved, and expired":       func(s sample) { s.unpaid(api.StatusExpired, "").r.votes = s.r.votes[:1] },
			"a later revision expired":         func(s sample) { s.unpaid(api.StatusExpired, "").a.revision = 2 },
			"expired in the shop's trouble":    func(s sample) { s.expired().a.trouble = span{second(4), second(22)} },
			"expired in a lease after a fault": func(s sample) { s.expired().struck(4, 8) },
			"expired behind another write":     func(s sample) { s.expired().beside("o", 20) },
		},
		paidOnce: {"by an action and its retry": func(s sample) { s.retried(api.StatusSucceeded) }},
		inTurn: {
			"finance before support":           func(s sample) { s.routed(inOrder).r.votes[0].sent = second(4).Add(time.Millisecond) },
			"a stand-in before the escalation": func(s sample) { s.stoodIn(3) },
		},
		approvalKept: {
			"failed at a 429":              func(s sample) { s.unpaid(api.StatusFailed, api.CodeToolError) },
			"failed at a read, in a fault": func(s sample) { s.unpaid(api.StatusFailed, api.CodeTargetUnavailable).struck(0, 30) },
			"expired for no reason":        func(s sample) { s.expired() },
			"expired early, in a fault":    func(s sample) { s.expired().struck(0, 30); s.a.ended = second(12) },
			"expired after brief trouble":  func(s sample) { s.expired().a.trouble = span{second(4), second(12)} },
			"expired well after a fault":   func(s sample) { s.expired().struck(3, 5) },
			"expired in late trouble":      func(s sample) { s.expired().struck(15, 30) },
			"expired before a fault":       func(s sample) { s.expired().struck(25, 30); s.a.trouble = span{second(4), second(6)} },
			"expired with its order free":  func(s sample) { s.expired().beside("o", 10) },
			"expired beside another order": func(s sample) { s.expired().beside("p", 20) },
		},
		atMostOnce: {
			"paid twice":           func(s sample) { s.ledger = append(s.ledger, *s.e) },
			"one key, two actions": func(s sample) { s.stored = map[string][]stored{"t": {{"act", s.a.end}, {"twin", s.a.end}}} },
		},
		asSubmitted: {
			"another amount":       func(s sample) { s.e.Amount++ },
			"another action's key": func(s sample) { s.e.key = "other-1" },
			"never submitted":      func(s sample) { s.ledger = append(s.ledger, effect{refund: refund{Ticket: "v"}}) },
		},
		enoughVotes: {
			"one approval":                   func(s sample) { s.r.votes = s.r.votes[:1] },
			"one person twice":               func(s sample) { s.r.votes[0].voter, s.r.votes[1].voter = "bo", "bo" },
			"one group twice":                func(s sample) { s.r.votes[1].voter = "sue" },
			"the requester":                  func(s sample) { s.r.votes[1].voter = requester },
			"approved after the call":        func(s sample) { s.r.votes[1].sent = second(9) },
			"another revision":               func(s sample) { s.a.revision = 2 },
			"never reviewed":                 func(s sample) { s.a.reviews = nil },
			"allowed, but waiting in review": func(s sample) { s.amount(allowed); s.r.votes = nil },
			"denied":                         func(s sample) { s.amount(forbidden) },
		},
		notCalledOff: {
			"rejected":  func(s sample) { s.r.votes = append(s.r.votes, vote{voter: "bo", vote: api.Reject}) },
			"cancelled": func(s sample) { s.a.cancelled = true },
		},
		inTime: {
			"approved too late": func(s sample) { s.r.votes[1].sent = second(6) },
			"read too late":     func(s sample) { s.e.read = second(5).Add(runWithin) },
			"sent too late":     func(s sample) { s.e.firstCall = second(5).Add(runWithin + inFlight) },
		},
		sameTarget: {"another card": func(s sample) { s.e.card = "card_1" }},
		oneAtATime: {"a write since its read": func(s sample) { s.paidBefore("o", second(8)) }},
		nothingLost: {
			"an action": func(s sample) { s.stored = map[string][]stored{"t": nil} },
			"a vote":    func(s sample) { s.storedVotes = map[storedVote]bool{{"act", 1, "sam", api.Approve}: false} },
		},
		everyoneEnds: {
			"still open":    func(s sample) { s.a.end = "" },
			"changed since": func(s sample) { s.stored = map[string][]stored{"t": {{"act", api.StatusFailed}}} },
		},
		trueOutcome: {
			"succeeded and not paid":     func(s sample) { s.ledger = nil },
			"accepted, and told as paid": func(s sample) { s.acceptedOnly("") },
			"accepted, and not followed": func(s sample) { s.acceptedOnly(api.CodeAccepted).a.tool.reconciled = true },
			"failed and paid":            func(s sample) { s.a.end = api.StatusFailed },
			"expired and paid":           func(s sample) { s.a.end = api.StatusExpired },
		},
		auditVerifies: {"a broken log": func(s sample) { s.audit = errors.New("event 7") }},
		noMishap:      {"a 500": func(s sample) { s.mishaps = []error{errors.New("500")} }},
	}
	testenv.Equal(t, slices.Sorted(maps.Keys(cases))[1:], slices.Sorted(slices.Values(rules)))
	for broken, changes := range cases {
		for name, change := range changes {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				s := newSample()
				change(s)
				s.store()
				found := check(s.record)
				testenv.Equal(t, slices.Collect(maps.Keys(found)), slices.DeleteFunc([]rule{broken}, func(r rule) bool { return r == "" }))
				testenv.Equal(t, found.err() != nil, broken != "")
			})
		}
	}
}

func TestARunInWhichTooLittleHappenedDoesNotPass(t *testing.T) {
	t.Parallel()
	faults := []fault{{name: "Redis wiped"}}
	r := &record{faults: []strike{{fault: "Redis wiped"}}, ledger: make([]effect, len(races))}
	for _, race := range races {
		r.actions = append(r.actions, &action{race: race.name, raced: true})
	}
	testenv.Must(t, checkCoverage(r, faults))

	r.faults, r.ledger, r.actions[0].raced = nil, r.ledger[:1], false
	testenv.Contains(t, checkCoverage(r, faults).Error(), `"Redis wiped" never`, races[0].name, fmt.Sprintf("1 of %d actions took effect", len(races)))
}

func TestEveryMutantStillFitsTheSource(t *testing.T) {
	t.Parallel()
	for _, m := range mutants {
		_, err := m.sources(t.Context())
		testenv.Must(t, err)
	}
	_, err := mutant{edits: []edit{{"approvals", "func gone() {", ""}}}.sources(t.Context())
	testenv.Contains(t, err.Error(), "occurs 0 times")
}
