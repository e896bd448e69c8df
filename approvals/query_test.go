package approvals_test

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// listed returns the ids of the actions that the caller sees, newest first.
func (w *world) listed(caller auth.Caller, statuses ...api.Status) []string {
	w.t.Helper()
	page, err := w.List(w.ctx, caller, inbox.ListQuery{Statuses: statuses, Limit: 100})
	testenv.Must(w.t, err)
	return ids(page.Items...)
}

func TestEachRoleSeesItsOwnShare(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		asOther := func(submission api.Submission) *models.Action { return w.process(w.submit(w.otherBot, submission)) }
		forRex := refundOf("a", small)
		forRex.OnBehalfOf = w.rex.Name()
		allowed, requested := w.refund("a", small), asOther(forRex)
		open, seated := asOther(refundOf("a", medium)), asOther(refundOf("a", large))
		testenv.Must(t, w.vote(seated, w.sam, api.Reject))
		w.shop.next(performAndHangUp)
		unknown := asOther(refundOf("b", small))
		all := []*models.Action{unknown, seated, open, requested, allowed}

		for _, c := range []struct {
			caller auth.Caller
			sees   []string
		}{
			{w.admin, ids(all...)},
			{w.auditor, ids(all...)},
			{w.bot, ids(allowed)},
			{w.otherBot, ids(unknown, seated, open, requested)},
			{w.fay, ids(unknown, seated, open)},
			{w.rex, ids(unknown, open, requested)},
			{w.olga, ids(unknown, seated, open, allowed)},
			{auth.Caller{}, nil},
		} {
			testenv.Equal(t, w.listed(c.caller), c.sees)
			rows, err := w.desk().Rows(w.ctx, c.caller, append(ids(all...), "\x00"))
			testenv.Must(t, err)
			testenv.Equal(t, len(rows), len(c.sees))
			for _, a := range all {
				_, getErr := w.Get(w.ctx, c.caller, a.ID)
				_, cardErr := w.Card(w.ctx, c.caller, a.ID)
				if slices.Contains(c.sees, a.ID) {
					testenv.Must(t, errors.Join(getErr, cardErr))
					continue
				}
				w.refused(getErr, api.ProblemNotFound)
				w.refused(cardErr, api.ProblemNotFound)
			}
		}
	})
}

func TestListPagesNewestFirst(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a, b, c, d := w.refund("a", medium), w.refund("a", small), w.refund("a", medium), w.refund("a", small)
		first, err := w.List(w.ctx, w.bot, inbox.ListQuery{Limit: 2})
		testenv.Must(t, err)
		testenv.Equal(t, ids(first.Items...), ids(d, c))

		w.refund("a", small)
		last, err := w.List(w.ctx, w.bot, inbox.ListQuery{Limit: 2, Cursor: *first.NextCursor})
		testenv.Must(t, err)
		testenv.Equal(t, ids(last.Items...), ids(b, a))
		testenv.Equal(t, last.NextCursor, nil)
		testenv.Equal(t, last.Items[0].Summary, "Refund order a")
		testenv.Equal(t, last.Items[0].Arguments, b.Arguments)
		testenv.Equal(t, w.listed(w.bot, api.StatusPending), ids(c, a))

		for _, query := range []inbox.ListQuery{{Limit: 1, Cursor: "x"}, {Limit: 1, Statuses: []api.Status{"lost"}}, {Limit: 0}} {
			_, err := w.List(w.ctx, w.bot, query)
			w.refused(err, api.ProblemInvalidParameter)
		}
	})
}

func TestAPageOfLargeItemsEndsEarly(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var large []*models.Action
		for range 5 {
			large = append(large, w.submit(w.bot, proposal("notify", `{"text": "`+strings.Repeat("x", 1_000_000)+`"}`)))
		}
		first, err := w.List(w.ctx, w.bot, inbox.ListQuery{Limit: 200})
		testenv.Must(t, err)
		testenv.Equal(t, ids(first.Items...), ids(large[4], large[3], large[2], large[1]))
		last, err := w.List(w.ctx, w.bot, inbox.ListQuery{Limit: 200, Cursor: *first.NextCursor})
		testenv.Must(t, err)
		testenv.Equal(t, ids(last.Items...), ids(large[0]))

		var lastOfPages []string
		for cursor := new(""); cursor != nil; {
			page, err := w.Events(w.ctx, w.auditor, "", *cursor, 200)
			testenv.Must(t, err)
			lastOfPages, cursor = append(lastOfPages, page.Items[len(page.Items)-1].Action), page.NextCursor
		}
		testenv.Equal(t, lastOfPages, ids(large[3], large[4]))
	})
}

func TestALongSummaryIsCutEverywhereButOnTheCard(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		order := strings.Repeat("é", 3000)
		w.shop.locked(func() { w.shop.orders[order] = w.shop.orders["a"] })
		a := w.refund(order, medium)
		testenv.Equal(t, []rune(a.Summary), []rune("Refund order " + order)[:2000])
		testenv.Equal(t, w.card(a, w.sam).Revision.Facts.Summary, "Refund order "+order)
	})
}

func TestWaitThatRunsOutLeavesTheActionPending(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a, ranOut := w.refund("a", medium), make(chan struct{})
		close(ranOut)
		got, err := w.Wait(w.ctx, w.bot, a.ID, store.Goal{Status: api.Status.Done}, ranOut)
		testenv.Must(t, err)
		testenv.Equal(t, got.Status, api.StatusPending)
		_, err = w.Wait(w.ctx, w.otherBot, a.ID, store.Goal{Status: api.Status.Done}, nil)
		w.refused(err, api.ProblemNotFound)

		w.is(w.process(w.approve(a, w.rex)), api.StatusSucceeded)
	})
}

func TestWaitEndsWithTheActionEvenIfTheWakeUpIsLost(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for _, server := range []*store.Store{w.Store, store.New(w.db, w.log, w.keys, queue.NewLocal())} {
			a, looked := w.approved("a"), make(chan struct{})
			noteLook := sync.OnceFunc(func() { close(looked) })
			var got *models.Action
			wait := w.background(func() (err error) {
				defer noteLook()
				got, err = server.Wait(w.ctx, w.bot, a.ID, store.Goal{Status: func(s api.Status) bool { noteLook(); return s.Done() }}, nil)
				return err
			})
			<-looked
			w.process(a)
			testenv.Must(t, wait())
			testenv.Equal(t, got.Status, api.StatusSucceeded)
		}
	})
}

func TestWatchersHearOfAChangeAndOfWhichCardsItTouches(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		a, elsewhere := w.refund("a", large), w.refund("b", large)
		card, err := w.Card(w.ctx, w.sam, a.ID)
		testenv.Must(t, err)
		ties, err := w.Ties(w.ctx, card)
		testenv.Must(t, err)
		var changes inbox.Changes
		look := func() []bool {
			changes, err = w.ChangesSince(w.ctx, changes)
			testenv.Must(t, err)
			return []bool{changes.TouchQueues(), changes.Touch(ties)}
		}
		testenv.Equal(t, look(), []bool{true, true})
		look() // The first look leaves the unsealed events to the second.
		testenv.Must(t, w.log.Seal(w.ctx))
		testenv.Equal(t, look(), []bool{false, false})

		changed, stop := w.Watch()
		defer stop()
		w.approve(elsewhere, w.sam)
		testenv.Equal(t, len(changed), 1)
		testenv.Equal(t, look(), []bool{true, false})
		w.is(w.refund("b", small), api.StatusSucceeded)
		testenv.Equal(t, look(), []bool{false, false})
		for _, touch := range []func(){
			func() { w.approve(a, w.sam) },
			func() { w.refund("a", medium); testenv.Must(t, w.log.Seal(w.ctx)) },
			func() { w.addPerson("new", []models.Role{models.RoleAuditor}) },
		} {
			touch()
			testenv.Equal(t, look(), []bool{true, true})
			testenv.Equal(t, look(), []bool{false, false})
		}
	})
}
