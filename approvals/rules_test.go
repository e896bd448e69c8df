package approvals_test

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// Results of an attempt or a look-up, as an executor gives them.
var (
	done         = executor.Result{Outcome: executor.Succeeded, Status: 200}
	declined     = executor.Result{Outcome: executor.Refused, Status: 400}
	outdated     = executor.Result{Outcome: executor.TargetChanged, Status: 412}
	deferred     = executor.Result{Outcome: executor.Deferred, Status: 429, Cause: "too many requests"}
	notSent      = executor.Result{Outcome: executor.NotSent}
	blocked      = executor.Result{Outcome: executor.Blocked}
	ranAndFailed = executor.Result{Outcome: executor.Failed}
	broke        = executor.Result{Outcome: executor.Uncertain, Status: 500}
	overloaded   = executor.Result{Outcome: executor.Uncertain, Status: 503}
	hungUp       = executor.Result{Outcome: executor.Uncertain, Lingering: true}
)

func asking(result executor.Result, retryAfter time.Duration) executor.Result {
	result.RetryAfter = retryAfter
	return result
}

// reach returns a refund that has the status, and that rex has approved if it got that far.
func (w *simulation) reach(status api.Status) *models.Action {
	w.t.Helper()
	a := w.submit(w.bot, refundOf("a", medium))
	if status == api.StatusSubmitted {
		return a
	}
	a = w.process(a)
	results := map[api.Status]executor.Result{
		api.StatusSucceeded: done, api.StatusFailed: declined, api.StatusDenied: blocked, api.StatusUnknown: broke,
		api.StatusRunning: broke, api.StatusStale: outdated,
	}
	switch status {
	case api.StatusPending:
	case api.StatusRejected:
		testenv.Must(w.t, w.vote(a, w.rex, api.Reject))
	case api.StatusCancelled:
		testenv.Must(w.t, w.cancel(a, w.bot))
	case api.StatusExpired:
		w.pass(a, "review_by")
		_, err := w.Expire(a.ID)
		testenv.Must(w.t, err)
	case api.StatusApproved:
		w.approve(a, w.rex)
	case api.StatusRunning:
		w.publish(usualRules, idempotent)
		fallthrough
	default:
		w.set(a, "changes", 3)
		w.canned.answer(results[status])
		w.process(w.approve(a, w.rex))
	}
	a = w.reload(a)
	testenv.Equal(w.t, a.Status, status)
	return a
}

func (w *simulation) dismiss(a *models.Action, by auth.Caller) error {
	_, err := w.Dismiss(w.ctx, by, a.ID)
	return err
}

func (w *simulation) editAmount(a *models.Action, by auth.Caller) error {
	_, err := w.Edit(w.ctx, by, a.ID, api.Edit{ReviewDigest: cmp.Or(a.ReviewDigest, "sha256:none"), Arguments: []byte(`{"amount": 400}`)})
	return err
}

func TestWhatPeopleCanDoInEachStatus(t *testing.T) {
	type command struct {
		give func(w *simulation, a *models.Action) error
		// leadsTo has each status in which the command is accepted. In any other it gets refusal, or what except has.
		leadsTo map[api.Status]api.Status
		refusal api.ProblemCode
		except  map[api.Status]api.ProblemCode
	}
	const submitted, pending, approved, cancelled = api.StatusSubmitted, api.StatusPending, api.StatusApproved, api.StatusCancelled
	ballot := func(vote api.Vote) func(*simulation, *models.Action) error {
		return func(w *simulation, a *models.Action) error {
			return w.vote(&models.Action{ID: a.ID, ReviewDigest: cmp.Or(a.ReviewDigest, "sha256:none")}, w.sam, vote)
		}
	}
	unseen := map[api.Status]api.ProblemCode{submitted: api.ProblemNotFound}
	statuses := []api.Status{
		submitted, pending, approved, cancelled, api.StatusRunning, api.StatusSucceeded, api.StatusFailed, api.StatusUnknown,
		api.StatusDenied, api.StatusRejected, api.StatusExpired, api.StatusStale,
	}
	unmoved := map[api.Status]api.Status{}
	for _, status := range statuses {
		unmoved[status] = status
	}
	delete(unmoved, api.StatusUnknown)
	commands := map[string]command{
		"cancel": {
			func(w *simulation, a *models.Action) error { return w.cancel(a, w.bot) },
			map[api.Status]api.Status{submitted: cancelled, pending: cancelled, approved: cancelled, cancelled: cancelled},
			api.ProblemNotCancellable, nil,
		},
		"resolve": {
			func(w *simulation, a *models.Action) error { return w.resolve(a, w.admin, api.StatusFailed) },
			map[api.Status]api.Status{api.StatusUnknown: api.StatusFailed}, api.ProblemNotUnknown, nil,
		},
		"dismiss": {func(w *simulation, a *models.Action) error { return w.dismiss(a, w.admin) }, unmoved, api.ProblemInvalidRequest, nil},
		"approve": {ballot(api.Approve), map[api.Status]api.Status{pending: approved}, api.ProblemNotPending, unseen},
		"reject":  {ballot(api.Reject), map[api.Status]api.Status{pending: api.StatusRejected}, api.ProblemNotPending, unseen},
		"withdraw": {
			func(w *simulation, a *models.Action) error { return w.withdraw(a, w.rex) },
			map[api.Status]api.Status{approved: pending}, api.ProblemNotPending,
			map[api.Status]api.ProblemCode{submitted: api.ProblemNotFound, pending: api.ProblemNotApproved},
		},
		"edit": {
			func(w *simulation, a *models.Action) error {
				w.publish(usualRules, editable)
				return w.editAmount(a, w.sam)
			},
			map[api.Status]api.Status{pending: submitted, approved: submitted}, api.ProblemNotPending, unseen,
		},
	}
	type pair struct {
		command
		status api.Status
	}
	cases := map[string]pair{}
	for name, c := range commands {
		for _, status := range statuses {
			cases[fmt.Sprint(name, " when ", status)] = pair{c, status}
		}
	}
	table(t, cases, func(t *testing.T, w *simulation, c pair) {
		a := w.reach(c.status)
		err := c.give(w, a)
		if next, accepted := c.leadsTo[c.status]; accepted {
			testenv.Must(t, err)
			testenv.Equal(t, w.reload(a).Status, next)
			return
		}
		w.refused(err, cmp.Or(c.except[c.status], c.refusal))
		testenv.Equal(t, w.reload(a), a)
	})
}

func TestWhoMayDismissAFailure(t *testing.T) {
	type attempt struct {
		by      func(w *simulation) auth.Caller
		refusal api.ProblemCode
	}
	table(t, map[string]attempt{
		"an admin":      {func(w *simulation) auth.Caller { return w.admin }, ""},
		"its reviewer":  {func(w *simulation) auth.Caller { return w.rex }, ""},
		"an auditor":    {func(w *simulation) auth.Caller { return w.auditor }, api.ProblemForbidden},
		"its agent":     {func(w *simulation) auth.Caller { return w.bot }, api.ProblemForbidden},
		"another agent": {func(w *simulation) auth.Caller { return w.otherBot }, api.ProblemNotFound},
	}, func(t *testing.T, w *simulation, c attempt) {
		a, events := w.reach(api.StatusFailed), 0
		if c.refusal == "" {
			events = 1
		}
		for range 2 {
			testenv.Equal(t, api.ProblemCodeOf(w.dismiss(a, c.by(w))), c.refusal)
			testenv.Equal(t, w.reload(a).Attention, c.refusal != "")
			testenv.Equal(t, len(w.events(a, audit.Dismissed)), events)
		}
	})
}

// ranked is one of several faults, of which the first that applies decides.
type ranked[Setting, Result any] struct {
	name  string
	cause func(*Setting)
	want  Result
}

// withAllThatFollow returns two cases for each fault: it alone, and it with all those that rank below it.
func withAllThatFollow[Setting, Result any](faults []ranked[Setting, Result]) map[string][]ranked[Setting, Result] {
	cases := map[string][]ranked[Setting, Result]{}
	for i, f := range faults {
		cases[f.name], cases[f.name+", and all that follow"] = faults[i:i+1], faults[i:]
	}
	return cases
}

func TestTheOrderOfAVotesRefusals(t *testing.T) {
	type voting struct {
		*simulation
		a      *models.Action
		voter  auth.Caller
		ballot api.Ballot
	}
	type fault = ranked[voting, api.ProblemCode]
	table(t, withAllThatFollow([]fault{
		{"an agent", func(v *voting) { v.voter = v.bot }, api.ProblemForbidden},
		{"may not see it", func(v *voting) { v.voter.Person = v.rex.Person }, api.ProblemNotFound},
		{"a token", func(v *voting) { v.voter.Via = models.CredentialToken }, api.ProblemTokensNotAllowed},
		{"a malformed ballot", func(v *voting) { v.ballot.Comment = "\x00" }, api.ProblemInvalidRequest},
		{"too late", func(v *voting) { v.pass(v.a, "review_by") }, api.ProblemNotPending},
		{"an old digest", func(v *voting) { v.ballot.ReviewDigest = "sha256:old" }, api.ProblemDigestMismatch},
		{"their own request", func(v *voting) { v.voter.Person.Aliases = []string{"olga@example.com"} }, api.ProblemSelfApproval},
		{"no reviewer", func(v *voting) { v.voter.Person.Roles = []models.Role{models.RoleAuditor} }, api.ProblemNotEligible},
		{"no open seat", func(v *voting) { v.approve(v.a, v.sue) }, api.ProblemNoOpenSeat},
		{"an old sign-in", func(v *voting) {
			terms := v.a.Terms
			terms.RecentSignInMillis = 1000
			v.set(v.a, "terms", terms)
		}, api.ProblemSignInTooOld},
		{"a grant that is not offered", func(v *voting) { v.ballot.Grant = api.GrantTool }, api.ProblemNotGrantable},
		{"restored, and still paused", func(v *voting) {
			v.set(v.a, "restored_at", 1)
			v.Pauses = []models.Pause{{Scope: models.PauseEverything, PausedAt: v.a.ParkedAt}}
		}, api.ProblemForbidden},
	}), func(t *testing.T, w *simulation, faults []fault) {
		a := w.refund("a", large)
		v := &voting{w, a, w.sam, api.Ballot{Vote: api.Approve, ReviewDigest: a.ReviewDigest}}
		// sue must take her seat before anything else is in the way.
		if i := slices.IndexFunc(faults, func(f fault) bool { return f.want == api.ProblemNoOpenSeat }); i >= 0 {
			faults[i].cause(v)
		}
		for _, f := range slices.Backward(faults) {
			f.cause(v)
		}
		cast := len(w.events(a, audit.VoteCast))
		_, err := w.Vote(w.ctx, v.voter, a.ID, v.ballot)
		w.refused(err, faults[0].want)
		testenv.Equal(t, []int{len(w.events(a, audit.VoteCast)), len(w.events(a, audit.VoteRefused))}, []int{cast, 1})
	})
}

func TestTheOrderOfTheLastCheck(t *testing.T) {
	type checking struct {
		*simulation
		a *models.Action
	}
	type result struct {
		Code     api.Code
		Event    audit.Type
		Revision int
	}
	type fault = ranked[checking, result]
	denied, pending := audit.Became(api.StatusDenied), audit.Became(api.StatusPending)
	table(t, withAllThatFollow([]fault{
		{"its time is up", func(c *checking) {
			c.pass(c.a, "run_by")
		}, result{api.CodeRunWindowExpired, audit.Became(api.StatusExpired), 1}},
		{"its arguments changed", func(c *checking) {
			c.set(c.a, "arguments", []byte(`{"amount":4000,"order":"a"}`))
		}, result{api.CodeActionChanged, denied, 1}},
		{"its agent was revoked", func(c *checking) { c.bot.Agent.RevokedAt = 1 }, result{api.CodeToolNotAllowed, denied, 1}},
		{"it is paused", func(c *checking) {
			c.Pauses = []models.Pause{{Scope: models.PauseTool, Name: "refund", PausedAt: c.a.ApprovedAt}}
		}, result{"approved", audit.Held, 1}},
		{"its target is unreadable", func(c *checking) { c.shop.setUnreadable(true) }, result{"approved", audit.TargetUnread, 1}},
		{"the policy denies it", func(c *checking) { c.publish(denyRefunds) }, result{api.CodePolicyViolation, denied, 1}},
		{"it may be a repeat", func(c *checking) {
			c.set(c.a, "parked_at", 1) // It was then in review before the twin was settled.
		}, result{api.CodeLikelyDuplicate, pending, 2}},
		{"its target changed", func(c *checking) { c.shop.changeCard("a") }, result{api.CodeTargetChanged, pending, 2}},
		{"its voter was disabled", func(c *checking) { c.rex.Person.DisabledAt = 1 }, result{api.CodeApprovalRequired, pending, 1}},
	}), func(t *testing.T, w *simulation, faults []fault) {
		testenv.Must(t, w.resolve(w.unknown("a"), w.admin, api.StatusSucceeded))
		c := &checking{w, w.approved("a")}
		for _, f := range faults {
			f.cause(c)
		}
		a := w.process(c.a)
		events := w.events(a)
		testenv.Equal(t, result{a.Code, audit.Type(events[len(events)-1].Type), a.Revision}, faults[0].want)
		w.shop.saw(1, 1)
	})
}

func TestWhatComesOfAnAttempt(t *testing.T) {
	type attempts struct {
		// how is a reviewed or an allowed write, either of which may be idempotent, or a read.
		how       string
		results   []executor.Result
		status    api.Status
		code      api.Code
		attention bool
	}
	const reviewed, allowed, again, read, reviewedRead = "reviewed", "allowed", "idempotent", "read", "reviewed read"
	const failed, approved, running, unknown = api.StatusFailed, api.StatusApproved, api.StatusRunning, api.StatusUnknown
	in := func(results ...executor.Result) []executor.Result { return results }
	table(t, map[string]attempts{
		"a success":                       {reviewed, in(done), api.StatusSucceeded, "", false},
		"a refusal":                       {reviewed, in(declined), failed, api.CodeToolError, true},
		"a refusal that no one approved":  {allowed, in(declined), failed, api.CodeToolError, false},
		"a routine failure":               {reviewed, in(ranAndFailed), failed, api.CodeToolError, false},
		"a guard":                         {reviewed, in(blocked), api.StatusDenied, api.CodePolicyViolation, true},
		"a 412":                           {reviewed, in(outdated), api.StatusPending, api.CodeTargetChanged, false},
		"a 429":                           {reviewed, in(deferred), approved, "", false},
		"a 429 that no one approved":      {allowed, in(deferred), failed, api.CodeToolError, false},
		"nothing sent":                    {reviewed, in(notSent), approved, "", false},
		"nothing sent or approved":        {allowed, in(notSent), failed, api.CodeToolUnreachable, false},
		"a refusal after a 429":           {reviewed, in(deferred, declined), failed, api.CodeToolError, true},
		"a 500":                           {reviewed, in(broke), unknown, "", true},
		"a 503":                           {reviewed, in(overloaded), unknown, "", true},
		"a hang-up that no one approved":  {allowed, in(hungUp), unknown, "", true},
		"idempotent: a 500":               {again, in(broke), running, "", false},
		"idempotent: then a success":      {again, in(broke, done), api.StatusSucceeded, "", false},
		"idempotent: then a refusal":      {again, in(broke, declined), running, "", false},
		"idempotent: then a 412":          {again, in(broke, outdated), running, "", false},
		"idempotent: then a 429":          {again, in(broke, deferred), running, "", false},
		"idempotent: then nothing sent":   {again, in(broke, notSent), running, "", false},
		"idempotent: then a guard":        {again, in(broke, blocked), running, "", false},
		"idempotent: every attempt":       {again, in(broke, declined, declined), unknown, "", true},
		"idempotent: put off for an hour": {again, in(asking(overloaded, time.Hour)), unknown, "", true},
		"a read: a 500":                   {read, in(broke), failed, api.CodeToolError, false},
		"a read: a hang-up":               {read, in(hungUp), failed, api.CodeToolUnreachable, false},
		"a read: a 412":                   {read, in(outdated), failed, api.CodeToolError, false},
		"a read: a 503":                   {read, in(overloaded), failed, api.CodeToolError, false},
		"a reviewed read: a 503":          {reviewedRead, in(overloaded), approved, "", false},
	}, func(t *testing.T, w *simulation, c attempts) {
		var a *models.Action
		switch c.how {
		case allowed:
			a = w.submit(w.bot, refundOf("a", small))
		case read:
			a = w.submit(w.bot, proposal("lookup", "{}"))
		case reviewedRead:
			w.publish("  - {name: looking, tools: [lookup], decision: ask}")
			a = w.approve(w.propose(proposal("lookup", "{}")), w.rex)
		case again:
			w.publish(usualRules, idempotent)
			fallthrough
		default:
			a = w.approved("a")
		}
		w.canned.answer(c.results...)
		a = w.process(a)
		for range c.results[1:] {
			a = w.process(w.skipWait(a))
		}
		testenv.Equal(t, w.is(a, c.status, cmp.Or(c.code, api.Code(c.status))).Attention, c.attention)
		w.shop.saw(len(c.results), 0)
	})
}

func TestSchedules(t *testing.T) {
	type schedule struct {
		edit edit
		// first answers the call and result each try after that, unless the target is unreadable.
		first, result executor.Result
		unreadable    bool
		// pauses lists the waits between tries, after the last of which the action has the status.
		pauses []time.Duration
		status api.Status
	}
	const s, m, h = time.Second, time.Minute, time.Hour
	lookUps := []time.Duration{2 * s, 5 * s, 15 * s, 30 * s, m, 2 * m, 5 * m, 15 * m, 30 * m, h, 2 * h, 4 * h, 8 * h, 8 * h}
	table(t, map[string]schedule{
		"reading a target": {edit: idempotent, unreadable: true, pauses: []time.Duration{s, 2 * s, 4 * s}, status: api.StatusFailed},
		"sending again":    {edit: idempotent, result: broke, pauses: []time.Duration{s, 3 * s, 9 * s}, status: api.StatusUnknown},
		"sending when asked to": {
			edit: idempotent, result: asking(broke, 5*s), pauses: []time.Duration{5 * s, 5 * s, 9 * s}, status: api.StatusUnknown,
		},
		"looking up": {edit: reconciled, first: broke, result: broke, pauses: lookUps, status: api.StatusUnknown},
		"following a 202": {
			edit: reconciled, first: executor.Result{Outcome: executor.Accepted, Status: 202}, result: broke, pauses: lookUps, status: api.StatusUnknown,
		},
		"looking up once a day": {
			edit: reconciled, first: broke, result: asking(broke, 100*h), pauses: slices.Repeat([]time.Duration{24 * h}, 14), status: api.StatusUnknown,
		},
	}, func(t *testing.T, w *simulation, c schedule) {
		w.Timing = approvals.DefaultTiming()
		w.publish(usualRules, c.edit)
		w.shop.setUnreadable(c.unreadable)
		a := w.submit(w.bot, refundOf("a", small))
		if c.first.Status != 0 {
			w.canned.answer(c.first)
			testenv.Equal(t, w.process(a).BusyUntil, 0) // The first look-up is at once.
		}
		var pauses []time.Duration
		for range len(c.pauses) + 1 {
			w.canned.answer(c.result)
			a = w.process(w.skipWait(a))
			if a.DueAt != 0 {
				pauses = append(pauses, w.nextTry(a))
			}
		}
		testenv.Equal(t, pauses, c.pauses)
		testenv.Equal(t, a.Status, c.status)
	})
}

func TestTheBackOffOfWhatPeopleApproved(t *testing.T) {
	type wait struct {
		// failures counts the tries so far, and left is what remains of the run window.
		failures         int
		left, retryAfter time.Duration
		least, most      time.Duration
	}
	const ms, s, h = time.Millisecond, time.Second, time.Hour
	table(t, map[string]wait{
		"the first":                   {0, h, 0, 500 * ms, 1500 * ms},
		"the third":                   {2, h, 0, 2 * s, 6 * s},
		"the fourth":                  {3, h, 0, 3750 * ms, 11250 * ms},
		"the fifth":                   {4, h, 0, 7500 * ms, 22500 * ms},
		"the hundredth":               {99, h, 0, 15 * s, 45 * s},
		"Retry-After":                 {0, h, 20 * s, 20 * s, 21 * s},
		"near the deadline":           {99, 8 * s, 0, 1990 * ms, 5 * s},
		"at the deadline":             {99, 200 * ms, 0, 190 * ms, 200 * ms},
		"Retry-After beyond the time": {0, 8 * s, h, 7990 * ms, 8 * s},
	}, func(t *testing.T, w *simulation, c wait) {
		w.Timing = approvals.DefaultTiming()
		var waits []time.Duration
		for range 20 {
			a := w.approved("a")
			w.set(a, "run_by", a.ApprovedAt.Add(c.left))
			w.set(a, "read_failures", c.failures)
			w.canned.answer(asking(deferred, c.retryAfter))
			waits = append(waits, w.nextTry(w.is(w.process(a), api.StatusApproved)))
			testenv.Must(t, w.cancel(a, w.bot))
		}
		testenv.AtMost(t, c.least, slices.Min(waits))
		testenv.AtMost(t, slices.Max(waits), c.most)
		if c.most-c.least >= s {
			testenv.Less(t, (c.most-c.least)/2, slices.Max(waits)-slices.Min(waits))
		}
	})
}

func TestWhoeverComesFirstNoticesADeadline(t *testing.T) {
	type step func(w *simulation, a *models.Action) error
	type late struct {
		step
		status   api.Status
		deadline string
		code     api.Code
	}
	cases := map[string]late{}
	for name, step := range map[string]step{
		"a vote":       func(w *simulation, a *models.Action) error { return w.vote(a, w.sam, api.Approve) },
		"a withdrawal": func(w *simulation, a *models.Action) error { return w.withdraw(a, w.rex) },
		"an edit":      func(w *simulation, a *models.Action) error { return w.editAmount(a, w.sam) },
		"a worker":     func(w *simulation, a *models.Action) error { return w.Process(w.ctx, w.skipWait(a).ID) },
		"the sweeper": func(w *simulation, a *models.Action) error {
			_, err := w.Expire(a.ID)
			return err
		},
	} {
		cases[name+" in review"] = late{step, api.StatusPending, "review_by", api.CodeReviewExpired}
		cases[name+" once approved"] = late{step, api.StatusApproved, "run_by", api.CodeRunWindowExpired}
	}
	table(t, cases, func(t *testing.T, w *simulation, c late) {
		a := w.reach(c.status)
		w.pass(a, c.deadline)
		if err := c.step(w, a); err != nil {
			w.refused(err, api.ProblemNotPending, "expired")
		}
		testenv.Equal(t, w.is(a, api.StatusExpired, c.code).Attention, c.status == api.StatusApproved)
		testenv.Equal(t, w.events(a, audit.Became(api.StatusExpired))[0].Actor, audit.System)
		w.shop.sawNothing()
	})
}

func TestOnlyAPauseThatCameInTimeStopsTheRunWindow(t *testing.T) {
	type pause struct {
		afterDeadline time.Duration
		status        api.Status
	}
	table(t, map[string]pause{
		"just before the deadline": {-time.Microsecond, api.StatusApproved},
		"at the deadline":          {0, api.StatusExpired},
	}, func(t *testing.T, w *simulation, c pause) {
		a := w.approved("a")
		w.set(a, "run_by", a.ApprovedAt)
		w.Pauses = []models.Pause{{Scope: models.PauseEverything, PausedAt: a.ApprovedAt.Add(c.afterDeadline)}}
		a = w.process(a)
		testenv.Equal(t, []any{a.Status, a.Held()}, []any{c.status, c.status == api.StatusApproved})
		w.shop.sawNothing()
	})
}

// An approval that takes the targets leaves a lease that no worker owns. It must vouch for no read from before the approval.
func TestALastCheckIsDroppedIfTheTargetsWereLetGoSinceItsRead(t *testing.T) {
	table(t, map[string]func(w *simulation, a *models.Action){
		"withdrawn, and approved again": func(w *simulation, a *models.Action) {
			testenv.Must(w.t, w.withdraw(a, w.rex))
			w.is(w.refund("a", small), api.StatusSucceeded)
			w.approve(a, w.rex)
		},
		"held by a pause": func(w *simulation, a *models.Action) {
			w.Pauses = []models.Pause{{Scope: models.PauseAgent, Name: "bot", PausedAt: a.ApprovedAt}}
			w.process(a)
			w.is(w.process(w.submit(w.otherBot, refundOf("a", small))), api.StatusSucceeded)
			w.Pauses = nil
			w.set(a, "run_by", a.RunBy)
		},
	}, func(t *testing.T, w *simulation, meanwhile func(*simulation, *models.Action)) {
		a := w.approved("a")
		testenv.NotEqual(t, a.Lease, "")
		w.canned.afterRead = func() { meanwhile(w, a) }
		w.is(w.process(a), api.StatusApproved)
		w.shop.saw(1, 1)
		w.is(w.process(a), api.StatusSucceeded)
		w.shop.saw(2, 2)
	})
}
