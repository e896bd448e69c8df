package approvals_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/requests"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy"
)

// proposers is a world past set-up, with two admins.
type proposers struct {
	*world
	requests *requests.Service
	ada, bo  auth.Caller
}

func newProposers(w *world) proposers {
	p := proposers{world: w, requests: requests.New(w.Store, w.adminService, w.directory)}
	w.worker.HandleRequests(p.requests.Process)
	for name, caller := range map[string]*auth.Caller{"proposer": &p.ada, "decider": &p.bo} {
		link, err := w.directory.AddPerson(w.ctx, auth.Operator(), auth.NewPerson{Email: name + "@example.com", Roles: []models.Role{models.RoleAdmin}})
		testenv.Must(w.t, err)
		session, err := w.directory.AcceptInvitation(w.ctx, link, auth.NewPassword{Text: "correct horse battery"}, "test")
		testenv.Must(w.t, err)
		*caller, err = w.directory.Session(w.ctx, session)
		testenv.Must(w.t, err)
	}
	return p
}

// numbered returns a policy that says what no other number's does.
func (p proposers) numbered(n int) *policy.Policy {
	return p.load(fmt.Sprintf("%s\n  - {name: cap, tools: [refund], when: amount > %d, decision: deny}\n", usualRules, 9000+n))
}

func (p proposers) proposePolicy(next *policy.Policy) *models.Action {
	p.t.Helper()
	proposed, err := p.requests.ProposePolicy(p.ctx, p.ada, next.Source, "", "")
	testenv.Must(p.t, err)
	return proposed.Request
}

func (p proposers) publishApproved(proposal *models.Action) {
	p.t.Helper()
	testenv.Must(p.t, p.vote(proposal, p.bo, api.Approve))
	p.is(p.process(proposal), api.StatusSucceeded)
}

func (p proposers) inForceIs(want *policy.Policy) {
	p.t.Helper()
	inForce, err := p.Policy(p.ctx)
	testenv.Must(p.t, err)
	testenv.Equal(p.t, inForce.Version, want.Version)
}

func (p proposers) startWith(file *policy.Policy) error {
	server := p.NewPresence("server", testenv.Logger(p.t))
	defer server.Withdraw(p.ctx)
	_, _, err := server.PublishAtStart(p.ctx, file)
	return err
}

func TestAnApprovalDoesNotPublishOverAPolicyThatItsApproverDidNotSee(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		p := newProposers(w)
		first, second := p.proposePolicy(p.numbered(1)), p.proposePolicy(p.numbered(2))
		testenv.Must(t, p.vote(second, p.bo, api.Approve))
		p.publishApproved(first)
		second = p.is(p.process(second), api.StatusPending, api.CodeTargetChanged)
		p.inForceIs(p.numbered(1))

		// More history is no change to the target.
		p.is(p.refund("a", small), api.StatusSucceeded)
		p.publishApproved(second)
		p.inForceIs(p.numbered(2))
	})
}

func TestOnlyAChangedFileReplacesAnApprovedPolicy(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		p := newProposers(w)
		older, file, approved := p.numbered(1), p.numbered(2), p.numbered(3)
		testenv.Must(t, errors.Join(p.startWith(older), p.startWith(file)))
		p.publishApproved(p.proposePolicy(approved))

		resaved, err := policy.Load(append([]byte("# Saved again.\r\n"), file.Source...))
		testenv.Must(t, err)
		for _, unchanged := range []*policy.Policy{file, older, resaved} {
			testenv.True(t, errors.Is(p.startWith(unchanged), admin.ErrFileUnchanged))
		}
		// The second is a server that missed the signal which published the file.
		for _, before := range []*policy.Policy{file, older} {
			_, err := p.Reload(p.ctx, admin.Reading{File: file, Signal: true, Before: before})
			testenv.True(t, errors.Is(err, admin.ErrFileUnchanged))
		}
		_, err = p.Reload(p.ctx, admin.Reading{File: resaved, Signal: true, Before: file})
		testenv.True(t, errors.Is(err, admin.ErrFileUnchanged))
		p.inForceIs(approved)

		_, err = p.Reload(p.ctx, admin.Reading{File: file, Signal: true, Before: approved})
		testenv.Must(t, err)
		p.inForceIs(file)
		p.publishApproved(p.proposePolicy(approved))
		testenv.Must(t, p.startWith(p.numbered(4)))
		p.inForceIs(p.numbered(4))
	})
}

func TestAFileIsProposedOnceWhereApprovalIsRequired(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		p := newProposers(w)
		p.requests.RequirePolicyApproval()
		first, file := p.numbered(1), p.numbered(2)
		read := func(reading admin.Reading) *models.Action {
			t.Helper()
			proposed, err := p.requests.ProposeFile(p.ctx, reading, "")
			if !errors.Is(err, admin.ErrFileUnchanged) {
				testenv.Must(t, err)
			}
			return proposed.Request
		}
		start, signal := admin.Reading{File: file}, admin.Reading{File: file, Signal: true, Before: file}
		p.publishApproved(read(admin.Reading{File: first}))

		made := make([]*models.Action, 4)
		together(len(made), func(i int) error {
			proposed, _ := p.requests.ProposeFile(p.ctx, start, "")
			made[i] = proposed.Request
			return nil
		})
		var proposals []*models.Action
		for _, a := range made {
			if a != nil {
				proposals = append(proposals, a)
			}
		}
		testenv.Equal(t, len(proposals), 1)
		p.inForceIs(first)

		p.pass(proposals[0], "review_by")
		p.is(p.process(proposals[0]), api.StatusExpired, api.CodeReviewExpired)
		testenv.True(t, read(start) == nil)
		testenv.Must(t, p.vote(read(signal), p.bo, api.Reject))
		testenv.True(t, read(start) == nil && read(signal) == nil)

		p.publishApproved(p.proposePolicy(p.numbered(3)))
		testenv.True(t, read(start) == nil)
		testenv.True(t, isRejection(p.startWith(file)))                                     // Nor is it published once approval is optional.
		p.is(read(admin.Reading{File: first}), api.StatusPending, api.CodeApprovalRequired) // The file was reverted.

		// A tampered policy is no way round approval, and the approved file mends it.
		dbtest.Exec(t, p.db, "UPDATE publications SET seal = 'forged'")
		p.is(read(admin.Reading{File: p.numbered(4)}), api.StatusPending, api.CodeApprovalRequired)
		testenv.True(t, read(admin.Reading{File: p.numbered(3)}) == nil)
		p.inForceIs(p.numbered(3))
	})
}

func isRejection(err error) bool {
	_, rejected := errors.AsType[admin.RejectedError](err)
	return rejected
}

func TestNoFilePublishesARejectedPolicy(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		p := newProposers(w)
		first, ofServer, ofAdmin := p.numbered(1), p.numbered(2), p.numbered(3)
		testenv.Must(t, p.startWith(first))
		proposed, err := p.requests.ProposeFile(p.ctx, admin.Reading{File: ofServer}, "")
		testenv.Must(t, err)
		erased := p.proposePolicy(ofAdmin)
		testenv.Must(t, errors.Join(p.vote(proposed.Request, p.bo, api.Reject), p.vote(erased, p.bo, api.Reject)))
		_, err = p.Erase(p.ctx, auth.Operator(), erased.ID)
		testenv.Must(t, err)
		resaved, err := policy.Load(append([]byte("# Saved again.\r\n"), ofAdmin.Source...))
		testenv.Must(t, err)
		for _, file := range []*policy.Policy{ofServer, ofAdmin, resaved} {
			testenv.True(t, isRejection(p.startWith(file)))
			_, err := p.Reload(p.ctx, admin.Reading{File: file, Signal: true, Before: first})
			testenv.True(t, isRejection(err))
		}
		p.inForceIs(first)

		// Tampering is no way round, and the last file still mends it.
		dbtest.Exec(t, p.db, "UPDATE publications SET seal = 'forged'")
		testenv.True(t, isRejection(p.startWith(ofServer)))
		testenv.Must(t, p.startWith(first))

		// An approval or the operator overrules a rejection, until there is another.
		p.publishApproved(p.proposePolicy(ofServer))
		_, err = p.requests.PublishAlone(p.ctx, ofAdmin)
		testenv.Must(t, err)
		testenv.Must(t, p.startWith(p.numbered(4)))
		for _, file := range []*policy.Policy{ofServer, resaved} {
			testenv.Must(t, p.startWith(file))
			p.inForceIs(file)
		}
		testenv.Must(t, p.vote(p.proposePolicy(ofServer), p.bo, api.Reject))
		testenv.True(t, isRejection(p.startWith(ofServer)))
	})
}

func TestPastSetUpEvenTheFirstPolicyIsAProposalAndOneMendsATamperedPolicy(t *testing.T) {
	t.Parallel()
	p := newProposers(newWorld(t, dbtest.SQLite(t)))
	p.requests.RequirePolicyApproval()
	proposed, err := p.requests.ProposeFile(p.ctx, admin.Reading{File: p.numbered(1)}, "")
	testenv.Must(t, err)
	p.inForceIs(&policy.Policy{})
	p.publishApproved(proposed.Request)

	// Text that was planted as the policy in force must hide no line of the diff.
	dbtest.Exec(t, p.db, "UPDATE policies SET source = ?", p.numbered(2).Source)
	proposal := p.proposePolicy(p.numbered(2))
	testenv.Equal(t, requests.ReplacedIn(p.card(proposal, p.bo).Revision.Facts).Source, "")
	dbtest.Exec(t, p.db, "UPDATE publications SET seal = 'forged'")
	p.publishApproved(proposal)
	p.inForceIs(p.numbered(2))
}

func TestAnAdminHasOnlySoManyProposalsWaiting(t *testing.T) {
	onSQLite(t, func(_ *testing.T, w *world) {
		p := newProposers(w)
		for n := range 10 {
			p.proposePolicy(p.numbered(n))
		}
		_, err := p.requests.ProposePolicy(p.ctx, p.ada, p.numbered(10).Source, "", "")
		p.refused(err, api.ProblemInvalidRequest, "10 of your proposals")
		p.publishApproved(p.proposePolicy(p.numbered(9)))
	})
}

func TestAPreviewSaysWhatItsBoundsLeftOut(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for i := range 5 {
			w.is(w.refund("a", float64(i+1)), api.StatusSucceeded)
		}
		candidate := w.load("\n  - {name: cap, tools: [refund], over: {count: 2, window: 1h}, decision: deny}\n  - {name: all, tools: [refund], decision: allow}\n")
		for bounds, want := range map[admin.Bounds]string{
			{Actions: 5, Time: time.Hour}: "5 actions, 3 stopped, partial false, low totals false",
			{Actions: 3, Time: time.Hour}: "3 actions, 3 stopped, partial true, low totals false",
			{Actions: 1, Time: time.Hour}: "1 actions, 0 stopped, partial true, low totals true",
			{Actions: 5, Time: 0}:         "0 actions, 0 stopped, partial true, low totals false",
		} {
			got, err := w.Preview(w.ctx, candidate, bounds)
			testenv.Must(t, err)
			testenv.Equal(t, fmt.Sprintf("%d actions, %d stopped, partial %t, low totals %t", got.Report.Actions, got.Report.Stopped.Count, got.Partial, got.LowTotals), want)
		}
	})
}
