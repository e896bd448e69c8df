package approvals_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestRefusedVotesAreAuditedAndCountForNothing(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		submission := refundOf("a", large)
		submission.OnBehalfOf = " Sue@Example.COM "
		a, other := w.approve(w.propose(submission), w.sam), w.refund("b", large)
		tom := w.addPerson("tom", []models.Role{models.RoleReviewer}, "support")
		outsider := w.addPerson("out", []models.Role{models.RoleReviewer, models.RoleAuditor})
		approval := api.Ballot{Vote: api.Approve, ReviewDigest: a.ReviewDigest}
		rejection := api.Ballot{Vote: api.Reject, ReviewDigest: a.ReviewDigest}

		for i, c := range []struct {
			voter  auth.Caller
			ballot api.Ballot
			code   api.ProblemCode
			words  string
		}{
			{w.bot, approval, api.ProblemForbidden, "agent"},
			{w.otherBot, rejection, api.ProblemForbidden, "agent"},
			{w.rex, rejection, api.ProblemNotFound, "no such action"},
			{w.admin, approval, api.ProblemNotEligible, "reviewer role"},
			{w.auditor, rejection, api.ProblemNotEligible, "reviewer role"},
			{outsider, rejection, api.ProblemNotEligible, "Only support or finance"},
			{w.sue, approval, api.ProblemSelfApproval, "You asked for this"},
			{w.olga, approval, api.ProblemSelfApproval, "You own this agent"},
			{tom, approval, api.ProblemNoOpenSeat, "finance is next"},
			{w.fay, api.Ballot{Vote: api.Approve, ReviewDigest: other.ReviewDigest}, api.ProblemDigestMismatch, "Look at it again"},
			{w.fay, api.Ballot{Vote: api.Approve}, api.ProblemInvalidRequest, "review_digest"},
			{w.fay, api.Ballot{Vote: "maybe", ReviewDigest: a.ReviewDigest}, api.ProblemInvalidRequest, "vote"},
			{w.fay, api.Ballot{Vote: api.Approve, ReviewDigest: a.ReviewDigest, Comment: "\x00"}, api.ProblemInvalidRequest, "comment"},
		} {
			_, err := w.Vote(w.ctx, c.voter, a.ID, c.ballot)
			w.refused(err, c.code, c.words)
			event := w.events(a, audit.VoteRefused)[i]
			testenv.Equal(t, event.Actor, c.voter.Actor())
			testenv.Contains(t, string(event.Details), string(c.code))
		}
		testenv.Equal(t, w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired).ApprovalsGiven, 1)
		w.shop.sawNothing()
	})
}

func TestAnAdminCannotApproveWhatWasDoneOnTheirBehalf(t *testing.T) {
	inMemory(t, func(_ *testing.T, w *simulation) {
		boss := w.addPerson("boss", models.Roles(), "support", "finance")
		submission := refundOf("a", medium)
		submission.OnBehalfOf = "BOSS@example.com"
		a := w.propose(submission)
		w.refused(w.vote(a, boss, api.Approve), api.ProblemSelfApproval)
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}

func TestSelfApprovalNeedsTheRuleToSaySo(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		w.publish(`
  - {name: confirm, tools: [refund], decision: ask, self_approval: true}`)
		a := w.refund("a", medium)
		testenv.Equal(t, w.inbox(w.olga, inbox.TabNeedsMe), ids(a))
		w.is(w.process(w.approve(a, w.olga)), api.StatusSucceeded)
	})
}

func TestOnePersonFillsOneSeatHoweverOftenTheyVote(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", large)
		testenv.Must(t, errors.Join(together(4, func(int) error { return w.vote(a, w.bo, api.Approve) })...))
		testenv.Equal(t, w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired).ApprovalsGiven, 1)
		testenv.Equal(t, len(w.events(a, audit.VoteCast)), 1)
		w.shop.sawNothing()

		// bo moves over to the finance seat.
		w.is(w.process(w.approve(a, w.sam)), api.StatusSucceeded)
		w.is(w.approve(a, w.bo), api.StatusSucceeded)
		w.refused(w.vote(a, w.fay, api.Approve), api.ProblemNotPending, "succeeded")
		w.shop.saw(1, 1)
	})
}

func TestOneRejectionEndsTheActionAndTellsTheModelWhy(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		a := w.approve(w.refund("a", large), w.sam)
		rejection := api.Ballot{Vote: api.Reject, ReviewDigest: a.ReviewDigest, Comment: " Wrong customer "}
		for range 2 {
			rejected, err := w.Vote(w.ctx, w.sue, a.ID, rejection)
			testenv.Must(t, err)
			testenv.Equal(t, describe.Message(rejected), "Rejected by sue@example.com: Wrong customer. Nothing was executed. Do not try it again.")
		}
		w.refused(w.vote(a, w.fay, api.Approve), api.ProblemNotPending, "rejected, by sue@example.com")
		w.is(w.process(a), api.StatusRejected)
		w.shop.sawNothing()
	})
}

func TestApprovalRacingARejectionHasOneResultAndTheLoserLearnsWhoDecided(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		voters, votes := []auth.Caller{w.sam, w.fay}, []api.Vote{api.Approve, api.Reject}
		for range 6 {
			a := w.refund("a", medium)
			errs := together(2, func(i int) error { return w.vote(a, voters[i], votes[i]) })
			winner := slices.Index(errs, nil)
			w.is(a, []api.Status{api.StatusApproved, api.StatusRejected}[winner])
			w.refused(errs[1-winner], api.ProblemNotPending, voters[winner].Name())
			testenv.Equal(t, len(w.events(a, audit.VoteCast)), 1)
		}
		w.shop.sawNothing()
	})
}

func TestLateVoterLearnsWhoApproved(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		a := w.approve(w.refund("a", large), w.sam, w.fay)
		w.refused(w.vote(a, w.sue, api.Reject), api.ProblemNotPending, "approved", "sam@example.com and fay@example.com")
		w.is(w.process(a), api.StatusSucceeded)
		w.refused(w.vote(a, w.sue, api.Reject), api.ProblemNotPending, "succeeded", "sam@example.com and fay@example.com")
	})
}

func TestConcurrentApprovalsApproveOnce(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(askTwo)
		a, voters := w.refund("a", medium), []auth.Caller{w.sam, w.sue, w.fay, w.bo, w.rex}
		errs := together(len(voters), func(i int) error { return w.vote(a, voters[i], api.Approve) })
		late := slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		testenv.Equal(t, len(late), 3)
		for _, err := range late {
			w.refused(err, api.ProblemNotPending)
		}
		testenv.Must(t, errors.Join(together(5, func(int) error { return w.worker.Process(w.ctx, a.ID) })...))
		testenv.Equal(t, len(w.events(w.is(a, api.StatusSucceeded), audit.Became(api.StatusApproved))), 1)
		w.shop.saw(1, 1)
	})
}

func TestActionsOfOneTurnAreDecidedApart(t *testing.T) {
	inMemory(t, func(t *testing.T, w *simulation) {
		first, second, third := w.refund("a", medium), w.refund("b", medium), w.refund("c", medium)
		w.approve(third, w.rex)
		testenv.Must(t, w.vote(first, w.rex, api.Reject))

		w.is(w.process(first), api.StatusRejected)
		w.is(w.process(second), api.StatusPending, api.CodeApprovalRequired)
		w.is(w.process(third), api.StatusSucceeded)
		testenv.Contains(t, w.shop.saw(1, 1)[0].Path, "/refund/c")
	})
}

func TestTokensVoteOnlyWherePolicyAllows(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		token, err := w.directory.CreateToken(w.ctx, w.admin, w.rex.Name())
		testenv.Must(t, err)
		script, err := w.directory.Bearer(w.ctx, token)
		testenv.Must(t, err)
		a := w.refund("a", medium)
		w.refused(w.vote(a, script, api.Approve), api.ProblemTokensNotAllowed)
		w.refused(w.vote(a, script, api.Reject), api.ProblemTokensNotAllowed)
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()

		w.publish(usualRules, edit{"allow_tokens: false", "allow_tokens: true"})
		w.is(w.process(w.approve(a, script)), api.StatusSucceeded)
		testenv.Contains(t, string(w.events(a, audit.VoteCast)[0].Details), `"via":"token"`)
	})
}

func TestAVoterWhoIsDisabledDuringTheirRequestIsRefused(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.refund("a", medium)
		_, err := w.directory.Disable(w.ctx, w.admin, w.sam.Name())
		testenv.Must(t, err)
		testenv.Equal(t, api.ProblemCodeOf(w.vote(a, w.sam, api.Approve)), api.ProblemNotEligible)
		w.is(w.process(a), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}

func TestDisablingAVoterReopensTheirSeat(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a := w.approve(w.refund("a", large), w.sam)
		testenv.Equal(t, w.inbox(w.sue, inbox.TabNeedsMe), nil)
		sam, err := w.directory.Disable(w.ctx, w.admin, w.sam.Name())
		testenv.Must(t, err)
		testenv.Must(t, w.Recount(w.ctx, sam))

		testenv.Equal(t, w.process(a).ApprovalsGiven, 0)
		testenv.Equal(t, w.inbox(w.sue, inbox.TabNeedsMe), ids(a))
		w.is(w.process(w.approve(a, w.fay)), api.StatusPending, api.CodeApprovalRequired)
		w.shop.sawNothing()
	})
}

func TestTwoAccountsThatShareAnAddressFillOneSeat(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(askTwo)
		before, after := w.approve(w.refund("a", small), w.sam, w.sue), w.approve(w.refund("b", small), w.sam)
		dbtest.Exec(t, w.db, `UPDATE people SET aliases = '["sue@example.com"]' WHERE id = ?`, w.sam.Person.ID)
		w.refused(w.vote(after, w.sue, api.Approve), api.ProblemNoOpenSeat, "your address")
		testenv.Equal(t, w.asks(w.process(before)).ApprovalsGiven, 1)
		w.shop.sawNothing()
	})
}

func TestARequesterIsBarredHoweverTheirAddressIsWritten(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		for onBehalfOf, barred := range map[string]bool{
			"Sam Silva <SAM@example.com>": true, "Silva, Sam <sam@example.com>": true, "mailto:sam@example.com": true, "'sam@example.com'": true,
			"sam@example.com (Sam)": true, "fay@example.com;sam@example.com.": true, "auth0|sam@example.com": true,
			"osam@example.com": false, "o.sam@example.com": false, "sam@example.com.au": false,
		} {
			submission := refundOf("a", medium)
			submission.OnBehalfOf = onBehalfOf
			err := w.vote(w.propose(submission), w.sam, api.Approve)
			testenv.Equal(t, []any{onBehalfOf, api.ProblemCodeOf(err) == api.ProblemSelfApproval, err != nil}, []any{onBehalfOf, barred, barred})
		}
	})
}
