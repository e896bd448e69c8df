package approvals_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// requireTotalsAgree recounts the running totals from the actions and their tallies. It fails if there is nothing to count.
func requireTotalsAgree(t *testing.T, db *models.DB) {
	t.Helper()
	var actions []models.Action
	var tallies []models.Tally
	var runTotals []models.RunTotal
	var bucketTotals []models.BucketTotal
	var q models.Batch
	models.Load(&q, &actions, "FROM actions")
	models.Load(&q, &tallies, "FROM tallies")
	models.Load(&q, &runTotals, "FROM run_totals")
	models.Load(&q, &bucketTotals, "FROM bucket_totals")
	testenv.Must(t, models.Send(db.Read(t.Context()), &q))

	stored, recounted := map[string]int64{}, map[string]int64{}
	for _, total := range runTotals {
		stored[fmt.Sprintln("calls", total.RunID, total.Tool)] = total.Calls
		stored[fmt.Sprintln("parked", total.RunID, total.Tool)] = total.Parked
	}
	for _, total := range bucketTotals {
		slice := fmt.Sprintln(total.Bucket, total.Shift, total.Slice, total.Currency, total.Tool, total.Profile)
		stored["count "+slice], stored["amount "+slice] = total.Count, total.High<<24+total.Low
	}
	for _, a := range actions {
		counts := slices.Contains([]api.Status{"pending", "approved", "running", "succeeded", "unknown"}, a.Status)
		if a.RunID != "" && a.AuthorizedAt != 0 && (counts || a.Status == api.StatusFailed || a.Status == api.StatusSubmitted) {
			recounted[fmt.Sprintln("calls", a.RunID, a.Tool)]++
		}
		if a.RunID != "" && a.Reviewed() {
			recounted[fmt.Sprintln("parked", a.RunID, a.Tool)]++
		}
		for _, tally := range tallies {
			if tally.ActionID != a.ID || !counts {
				continue
			}
			for _, shift := range []int{20, 27, 34} {
				slice := fmt.Sprintln(tally.Bucket, shift, int64(tally.AuthorizedAt)>>shift, a.Currency, a.Tool, a.Profile)
				recounted["count "+slice]++
				recounted["amount "+slice] += a.AmountMinor
			}
		}
	}
	for _, totals := range []map[string]int64{stored, recounted} {
		maps.DeleteFunc(totals, func(_ string, total int64) bool { return total == 0 })
	}
	testenv.Equal(t, stored, recounted)
	testenv.Less(t, 0, min(len(runTotals), len(bucketTotals)))
}

// secondProcess returns the world as a process with a store of its own sees it.
func (w *world) secondProcess() *world {
	other := *w
	other.scene = new(*w.scene)
	other.backend = &other
	other.services = newServices(store.New(w.db, w.log, w.keys, queue.NewLocal()))
	other.worker = other.newWorker(frozen())
	return &other
}

func TestLimitsStayExactBetweenTwoProcesses(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		processes := []*world{w, w.secondProcess()}
		const actions, limit = 32, 7
		for round, c := range []struct {
			rule, budget  string
			amount        float64
			within, after api.Code
		}{
			{"over: {per: tool, window: 1h, count: 7}", "steps: 99", 1, "succeeded", api.CodePolicyViolation},
			{"over: {per: \"tool + 'sum'\", window: 1h, amount: 3600}", "steps: 99", medium, api.CodeApprovalRequired, api.CodePolicyViolation},
			{"when: amount < 0", "calls: {refund: 7}", 1, "succeeded", api.CodeBudgetExhausted},
			{"when: amount < 0", "approvals: 7", medium, api.CodeApprovalRequired, api.CodeBudgetExhausted},
			{"when: amount < 0", "steps: 7", 1, "succeeded", api.CodeBudgetExhausted},
		} {
			w.publish(allowSmall+"\n  - {name: limit, tools: [refund], decision: deny, "+c.rule+"}", budget("runs_per_hour: 999, "+c.budget))
			submitted := make([]*models.Action, actions)
			testenv.Must(t, errors.Join(together(actions, func(i int) (err error) {
				id, run := fmt.Sprint("order-", round, "-", i), fmt.Sprint("run-", round)
				w.shop.locked(func() { w.shop.orders[id] = &order{ID: id, Currency: "USD", Total: 5000} })
				if c.after == api.CodePolicyViolation {
					run += fmt.Sprint("-", i) // Steps of one run take turns, and would never share a batch.
				}
				submitted[i], _, err = processes[i%2].Submit(w.ctx, w.bot, in(run, refundOf(id, c.amount)), "")
				return err
			})...))
			testenv.Must(t, errors.Join(together(actions, func(i int) error { return processes[i/2%2].Process(w.ctx, submitted[i].ID) })...))
			codes := map[api.Code]int{}
			for _, a := range submitted {
				codes[w.reload(a).Code]++
			}
			testenv.Equal(t, codes, map[api.Code]int{c.within: limit, c.after: actions - limit})
			requireTotalsAgree(t, w.db)
		}
		w.shop.saw(3*limit, 3*limit)
	})
}

// live takes one random step in the life of an action. Most steps are refused in most statuses.
func (w *world) live(a *models.Action, random *rand.Rand) (err error) {
	if a, err = w.Get(w.ctx, w.admin, a.ID); err != nil {
		return err
	}
	switch random.IntN(16) {
	case 0:
		return w.cancel(a, w.bot)
	case 1:
		return w.vote(a, w.sam, api.Reject)
	case 2, 3, 4:
		return w.vote(a, w.rex, api.Approve)
	case 5:
		return w.withdraw(a, w.rex)
	case 6, 7:
		return w.tryEdit(a, w.sam, fmt.Sprintf(`{"amount": %d, "order": %q}`, 1+random.IntN(200), "abc"[random.IntN(3):][:1]))
	case 8:
		return w.resolve(a, w.admin, []api.Status{api.StatusSucceeded, api.StatusFailed}[random.IntN(2)])
	case 9:
		w.shop.next(refuse([]int{400, 429, 500}[random.IntN(3)]))
	}
	return w.Process(w.ctx, a.ID)
}

func TestTotalsEqualARecountAfterRandomLives(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		processes, rules := []*world{w, w.secondProcess()}, allowSmall
		var actions []*models.Action
		for round, per := range []string{"targets.order.id", "tool", "agent"} {
			rules += fmt.Sprintf("\n  - {name: over-%d, tools: [refund], over: {per: %s, window: 1h, amount: 900}, decision: ask}", round, per)
			next, run := w.load(rules, editable), fmt.Sprint("run-", round)
			if round == 0 {
				w.enforce(next)
			}
			for i := range 10 {
				agent := []auth.Caller{w.bot, w.bot, w.otherBot}[i%3]
				actions = append(actions, w.submit(agent, in(run, refundOf([]string{"a", "b", "c", "yen"}[i%4], float64(1+i*25)))))
			}
			// Two lanes publish the next rule and stop the last run, while the others take random steps.
			for _, err := range together(6, func(lane int) (err error) {
				process, random := processes[lane%2], rand.New(rand.NewPCG(uint64(round), uint64(lane)))
				for step := range 25 {
					switch {
					case lane == 0 && step == 10:
						_, err = process.Reload(w.ctx, admin.Reading{File: next, Signal: true})
					case lane == 1 && step == 20:
						_, err = process.StopRun(w.ctx, w.admin, actions[len(actions)-1-round].RunID, api.Stop{})
					default:
						err = process.live(actions[random.IntN(len(actions))], random)
					}
					if err != nil && api.ProblemCodeOf(err) == "" {
						return err
					}
				}
				return nil
			}) {
				testenv.Must(t, err)
			}
			requireTotalsAgree(t, w.db)
		}
		w.rowsAgreeWithTheLog()
	})
}

func TestMigratingFillsTheTotals(t *testing.T) {
	t.Parallel()
	fixture := func(t *testing.T, dialect string) []byte {
		compressed, err := os.ReadFile("../e2e/testdata/fixtures/schema-14/" + dialect + ".data.gz")
		testenv.Must(t, err)
		reader, err := gzip.NewReader(bytes.NewReader(compressed))
		testenv.Must(t, err)
		content, err := io.ReadAll(reader)
		testenv.Must(t, err)
		return content
	}
	for dialect, open := range map[string]func(t *testing.T, dump []byte) (*models.DB, error){
		"sqlite": func(t *testing.T, dump []byte) (*models.DB, error) {
			path := filepath.Join(t.TempDir(), "twokey.db")
			testenv.Must(t, os.WriteFile(path, dump, 0o600))
			return models.OpenSQLite(t.Context(), path)
		},
		"postgres": func(t *testing.T, dump []byte) (*models.DB, error) {
			location := testenv.PostgresURL(t)
			conn, err := pgx.Connect(t.Context(), location)
			testenv.Must(t, err)
			_, err = conn.Exec(t.Context(), string(dump))
			testenv.Must(t, errors.Join(err, conn.Close(t.Context())))
			return models.OpenPostgres(t.Context(), location)
		},
	} {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			db, err := open(t, fixture(t, dialect))
			testenv.Must(t, err)
			t.Cleanup(func() { testenv.Must(t, db.Close()) })
			requireTotalsAgree(t, db)
		})
	}
}
