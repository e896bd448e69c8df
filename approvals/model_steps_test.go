package approvals_test

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// The suite takes the same walks every time. Flags still win: -rapid.seed=0 -rapid.checks=50000 takes many new ones.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.steps": "60"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// One in so many of the walks is taken on each database, is checked for purity, and is taken under the race detector.
const (
	databaseShare = 250
	strictShare   = 50
	raceShare     = 25
)

func TestAnyWalkThroughDecideAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	share := 1
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		share = raceShare
	}
	takeWalks(t, share, newSimulation(t, newOfflineShop(t)).scene, func(number int) *scene {
		w := newSimulation(t, newOfflineShop(t))
		w.Strict = number%strictShare == 1
		return w.scene
	})
}

func TestAnyWalkThroughADatabaseAgreesWithTheModel(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		takeWalks(t, databaseShare, w.scene, func(int) *scene { return w.scene })
	})
}

// takeWalks takes the first of rapid's walks, one for each share of them. The policies are those of the first scene's shop.
func takeWalks(t *testing.T, share int, first *scene, sceneOf func(number int) *scene) {
	checks, err := strconv.Atoi(flag.Lookup("rapid.checks").Value.String())
	testenv.Must(t, err)
	policies := map[bool]*policy.Policy{false: first.load(usualRules, conditional), true: first.load(usualRules, conditional, idempotent)}
	walks, shrinking := 0, false
	rapid.Check(t, func(r *rapid.T) {
		if walks*share >= checks && !shrinking {
			return
		}
		defer func() { shrinking = shrinking || r.Failed() }()
		walks++
		w := sceneOf(walks)
		k := &walk{w: w, model: model{idempotent: rapid.Bool().Draw(r, "idempotent")}, digests: map[string][]string{}}
		w.backend.enforce(policies[k.idempotent])
		for i := range 2 {
			id := fmt.Sprintf("order-%d-%d", walks, i)
			k.orders = append(k.orders, &modelOrder{id: id})
			w.shop.locked(func() { w.shop.orders[id] = &order{ID: id, Currency: "USD", Total: excessive - 1} })
		}
		k.submit(r)
		r.Repeat(map[string]func(*rapid.T){
			"": k.compare, "submit": k.submit, "work": k.work, "work on all": k.workOnAll, "vote": k.vote, "approve": k.approve,
			"withdraw": k.withdraw, "resolve": k.resolve, "change the card": k.changeCard, "end": k.end,
		})
	})
}

// walk takes each step in both the model and the scene.
type walk struct {
	model
	w      *scene
	orders []*modelOrder
	// digests holds the review digests that each action has had, oldest first.
	digests map[string][]string
}

// pick usually draws an action that the step applies to, and sometimes any.
func (k *walk) pick(r *rapid.T, statuses ...api.Status) *modelAction {
	fit := slices.DeleteFunc(slices.Clone(k.actions), func(a *modelAction) bool { return !slices.Contains(statuses, a.status) })
	if len(fit) == 0 {
		r.Skip("there is no such action")
	}
	if rapid.IntRange(0, 7).Draw(r, "any action") == 7 {
		fit = k.actions
	}
	return fit[rapid.IntRange(0, len(fit)-1).Draw(r, "action")]
}

func (k *walk) voters() map[string]auth.Caller {
	w := k.w
	return map[string]auth.Caller{"sam": w.sam, "sue": w.sue, "fay": w.fay, "bo": w.bo, "rex": w.rex, "admin": w.admin, "bot": w.bot}
}

func (k *walk) drawVoter(r *rapid.T) string {
	return rapid.SampledFrom(slices.Sorted(maps.Keys(k.voters()))).Draw(r, "voter")
}

func agree(r *rapid.T, accepted bool, err error) {
	r.Helper()
	if accepted != (err == nil) || (err != nil && api.ProblemCodeOf(err) == "") {
		r.Fatalf("the model accepts it: %t; Twokey answered: %v", accepted, err)
	}
}

func (k *walk) submit(r *rapid.T) {
	a := &modelAction{
		order:  k.orders[rapid.SampledFrom([]int{0, 0, 1}).Draw(r, "order")],
		amount: rapid.SampledFrom([]float64{large, small, medium, small, large, excessive}).Draw(r, "amount"),
		status: api.StatusSubmitted, revision: 1, votes: map[string]api.Vote{},
	}
	a.duplicate = a.order.settled
	a.id = k.w.submit(k.w.bot, proposal("refund", fmt.Sprintf(`{"order": %q, "amount": %v, "n": %d}`, a.order.id, a.amount, len(k.actions)))).ID
	k.actions = append(k.actions, a)
}

func (k *walk) work(r *rapid.T) {
	k.process(r, k.pick(r, api.StatusSubmitted, api.StatusApproved, api.StatusRunning))
}

// workOnAll goes against the order of approval.
func (k *walk) workOnAll(r *rapid.T) {
	for _, a := range slices.Backward(k.actions) {
		if !a.status.Done() {
			k.process(r, a)
		}
	}
}

func (k *walk) process(r *rapid.T, a *modelAction) {
	conducts := map[conduct]fault{
		pays: behave, putsOff: refuse(429), declines: refuse(422), breaks: refuse(500), paysAndBreaks: performAndAnswer(500, ""),
		paysAndHangsUp: performAndHangUp, isOvertaken: k.w.shop.loseRace(a.order.id),
	}
	shop := rapid.SampledFrom([]conduct{isOvertaken, pays, paysAndBreaks, breaks, paysAndHangsUp, declines, putsOff}).Draw(r, "the shop")
	k.w.shop.locked(func() { k.w.shop.script = []fault{conducts[shop]} })
	if a.status == api.StatusRunning || (a.status == api.StatusApproved && a.putOff) {
		k.w.skipWait(&models.Action{ID: a.id})
	}
	k.model.work(a, shop)
	agree(r, true, k.w.backend.Process(k.w.ctx, a.id))
}

// cast votes on the present digest, or on the one before it.
func (k *walk) cast(r *rapid.T, a *modelAction, voter string, vote api.Vote, current bool) {
	digests := append([]string{"sha256:none", "sha256:none"}, k.digests[a.id]...)
	if !current {
		digests = digests[:len(digests)-1]
	}
	err := k.w.vote(&models.Action{ID: a.id, ReviewDigest: digests[len(digests)-1]}, k.voters()[voter], vote)
	agree(r, k.model.vote(a, voter, vote, current), err)
}

func (k *walk) vote(r *rapid.T) {
	vote := rapid.SampledFrom([]api.Vote{api.Approve, api.Approve, api.Approve, api.Reject}).Draw(r, "vote")
	k.cast(r, k.pick(r, api.StatusPending), k.drawVoter(r), vote, rapid.IntRange(0, 3).Draw(r, "old tab") < 3)
}

func (k *walk) approve(r *rapid.T) {
	a := k.pick(r, api.StatusPending)
	for _, voter := range rapid.Permutation([]string{"bo", "sam", "sue", "fay"}).Draw(r, "voters")[:3] {
		k.cast(r, a, voter, api.Approve, true)
	}
}

func (k *walk) withdraw(r *rapid.T) {
	a := k.pick(r, api.StatusApproved)
	voter := rapid.SampledFrom(append(slices.Sorted(maps.Keys(a.votes)), "sue")).Draw(r, "voter")
	err := k.w.withdraw(&models.Action{ID: a.id}, k.voters()[voter])
	agree(r, k.model.withdraw(a, voter), err)
}

func (k *walk) resolve(r *rapid.T) {
	a, outcome := k.pick(r, api.StatusUnknown), rapid.SampledFrom([]api.Status{api.StatusSucceeded, api.StatusFailed}).Draw(r, "outcome")
	agree(r, k.model.resolve(a, outcome), k.w.resolve(&models.Action{ID: a.id}, k.w.admin, outcome))
}

func (k *walk) changeCard(r *rapid.T) {
	o := k.pick(r, api.StatusApproved, api.StatusRunning).order
	o.card, o.version = o.card+1, o.version+1
	k.w.shop.changeCard(o.id)
}

// end cancels an action or lets its time run out. No sweeper runs, so whatever comes next must notice the deadline.
func (k *walk) end(r *rapid.T) {
	if len(k.queue) < 2 {
		r.Skip("actions would end before they got anywhere")
	}
	a := k.pick(r, api.StatusPending, api.StatusApproved, api.StatusRunning)
	row := &models.Action{ID: a.id}
	switch late := rapid.Bool().Draw(r, "late"); {
	case late && a.status == api.StatusPending:
		k.w.pass(row, "review_by")
		k.set(a, api.StatusExpired)
		k.cast(r, a, "bo", api.Approve, true)
	case late && a.status == api.StatusApproved:
		k.w.pass(row, "run_by")
		k.set(a, api.StatusExpired)
		k.process(r, a)
	default:
		agree(r, k.cancel(a), k.w.cancel(row, k.w.bot))
	}
}

func (k *walk) compare(r *rapid.T) {
	type state struct {
		Status                   api.Status
		Revision, Calls, Effects int
	}
	for i, a := range k.actions {
		sent := func(calls []call) (count int) {
			for _, c := range calls {
				if strings.HasPrefix(c.Key, a.id) {
					count++
				}
			}
			return count
		}
		row := k.w.backend.action(a.id)
		got := state{Status: row.Status, Revision: row.Revision}
		k.w.shop.locked(func() { got.Calls, got.Effects = sent(k.w.shop.calls), sent(k.w.shop.ledger) })
		if want := (state{a.status, a.revision, a.calls, a.effects}); got != want {
			r.Fatalf("action %d is %+v; in the model it is %+v", i, got, want)
		}
		if row.ReviewDigest != "" {
			k.digests[a.id] = slices.Compact(append(k.digests[a.id], row.ReviewDigest))
		}
	}
}
