package bench

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

// These benchmarks hold a cost against the same cost at a small size.

const (
	longTotal = 10_000
	// totalSamples is how many actions are measured. From nothing, their run or bucket holds half as many on average.
	totalSamples = 200
	// stepBudget and creditLimit are those of sizes.yaml.
	stepBudget, creditLimit = 1_000_000, 1_000_000
)

// inParallel does something so many times, from so many clients.
func inParallel(ctx context.Context, times, clients int, do func(ctx context.Context, n int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(clients)
	for n := 0; n < times && groupCtx.Err() == nil; n++ {
		group.Go(func() error { return do(groupCtx, n) })
	}
	return errors.Join(group.Wait(), ctx.Err())
}

func credit(customer string, dollars int) api.Submission {
	return callOf("credit", `{"customer": %q, "amount": %d, "n": %q}`, customer, dollars, rand.Text())
}

// totals measures one action's CPU time in a long run and in a full bucket. The same credits fill both, through the API.
func totals(ctx context.Context, setup Setup) error {
	samples := max(setup.scaled(totalSamples), 20) // Fewer could take less than one tick of the kernel's count.
	fill := max(setup.scaled(longTotal)-3*samples/2, 0)
	return sizesPlan.onEach(ctx, setup, func(r *rig) error {
		budgeted, err := r.AddAgent(ctx, "budgeted", "budgeted")
		if err != nil {
			return err
		}
		// Each total has a name, which is that of its run and of its bucket's customer.
		inRun := func(ctx context.Context, name string, submission api.Submission) (*api.Action, error) {
			submission.Run = name
			return r.propose(ctx, budgeted, submission, api.StatusSucceeded)
		}
		grow := func(name string, by int) error {
			return inParallel(ctx, by, 2*lifecycleClients, func(ctx context.Context, _ int) error {
				_, err := inRun(ctx, name, credit(name, 1))
				return err
			})
		}
		var last *api.Action
		measure := func() (step, inBucket time.Duration, err error) {
			step, err = r.cpuOfOne(ctx, samples, func(n int) (err error) {
				last, err = inRun(ctx, "long", novel([]string{"look", "note"}[n%2]))
				return err
			})
			if err != nil {
				return 0, 0, err
			}
			inBucket, err = r.cpuOfOne(ctx, samples, func(int) error {
				_, err := r.propose(ctx, r.key(0), credit("long", 1), api.StatusSucceeded)
				return err
			})
			return step, inBucket, err
		}
		var step, inBucket [2]time.Duration
		err = inTurn(
			func() error { return grow("warm-up", samples) },
			func() (err error) { step[0], inBucket[0], err = measure(); return err },
			func() error { return grow("long", fill) },
			func() (err error) { step[1], inBucket[1], err = measure(); return err },
			func() error { return r.checkTotals(ctx, last, fill+2*samples) },
		)
		if err != nil {
			return err
		}
		judge := func(of string, cpu [2]time.Duration) {
			r.judgeRatio(fmt.Sprintf("CPU at %d %s, %s, times the %s at %d", fill+3*samples/2, of, millis(cpu[1]), millis(cpu[0]), samples/2),
				cpu[1].Seconds()/cpu[0].Seconds(), 1.5)
		}
		judge("steps of a run", step)
		judge("in a bucket", inBucket)
		return nil
	})
}

// cpuOfOne returns the CPU time that the programs and PostgreSQL take for each of some actions, which go one at a time.
func (r *rig) cpuOfOne(ctx context.Context, actions int, take func(n int) error) (time.Duration, error) {
	if err := r.awaitRest(ctx); err != nil {
		return 0, err
	}
	before, err := r.cpu()
	for n := 0; n < actions && err == nil; n++ {
		err = take(n)
	}
	after, afterErr := r.cpu()
	return (after - before) / time.Duration(actions), errors.Join(err, afterErr)
}

// checkTotals fails unless the run and the bucket have each counted exactly so many actions.
func (r *rig) checkTotals(ctx context.Context, lastStep *api.Action, actions int) error {
	if left := lastStep.Budget; left == nil || left.Steps == nil || *left.Steps != int64(stepBudget-actions) {
		return fmt.Errorf("after %d steps the run has left: %s", actions, canon.Marshal(left))
	}
	_, atLimit := r.propose(ctx, r.key(0), credit("long", creditLimit-actions), api.StatusSucceeded)
	_, pastLimit := r.propose(ctx, r.key(0), credit("long", 1), api.StatusPending)
	return errors.Join(atLimit, pastLimit)
}

const burstTools, burstCalls = 200, 16

// manyTools returns the shop's policy with more tools like its refund, each with a schema and expressions of its own.
func manyTools(count int) string {
	head, rest, _ := strings.Cut(shopPolicy, "  refund_order:\n")
	refund, _, _ := strings.Cut(rest, "profiles:\n")
	var text strings.Builder
	for n := range count - 2 {
		fmt.Fprintf(&text, "  refund_%d:\n%s", n, strings.NewReplacer("order_id", fmt.Sprint("order_", n), "args.amount", fmt.Sprint("args.amount + ", n),
			"targets.order", fmt.Sprint("targets.order", n), ": order\n", fmt.Sprintf(": order%d\n", n)).Replace(refund))
	}
	return head + text.String() + "  refund_order:\n" + rest
}

// burst compares the first calls after a large policy is published. If each compiled it, many would take more memory than one.
// The programs start afresh for each, since a peak never falls.
func burst(ctx context.Context, setup Setup) error {
	tools := max(setup.scaled(burstTools), 3)
	return plan{policy: shopPolicy}.onEach(ctx, setup, func(r *rig) error {
		var peaks []float64
		for _, calls := range []int{1, burstCalls} {
			if err := errors.Join(r.stop(), r.writePolicy(shopPolicy), r.start(ctx)); err != nil {
				return err
			}
			if err := r.publish(ctx, manyTools(tools)); err != nil {
				return err
			}
			began := time.Now()
			err := inParallel(ctx, calls, calls, func(ctx context.Context, _ int) error { return r.readOverREST(ctx, rand.Text()) })
			took := time.Since(began)
			peak, peakErr := sumOver(r, peakBytes)
			if err := errors.Join(err, peakErr); err != nil {
				return err
			}
			r.note(fmt.Sprintf("%d at once on %d tools, in %s, peak resident", calls, tools, millis(took)), megabytes(peak))
			peaks = append(peaks, float64(peak))
		}
		r.judgeRatio("the burst's peak, times that of a single call", peaks[1]/peaks[0], 1.25)
		return nil
	})
}

const megabyte, storedActions = 1_000_000, 4

// storage measures what the database keeps of an action that was reviewed and ran, with arguments that do not compress.
func storage(ctx context.Context, setup Setup) error {
	return sizesPlan.onEach(ctx, setup, func(r *rig) error {
		before, err := r.storedBytes(ctx)
		if err := errors.Join(err, r.start(ctx)); err != nil {
			return err
		}
		for range storedActions {
			noise := make([]byte, base64.StdEncoding.DecodedLen(megabyte))
			rand.Read(noise)
			action, err := r.propose(ctx, r.key(0), callOf("pay", `{"n": %q}`, base64.StdEncoding.EncodeToString(noise)), api.StatusPending)
			if err == nil {
				_, err = r.approve(ctx, action)
			}
			if err != nil {
				return err
			}
		}
		after, err := r.storedBytes(ctx)
		if err != nil {
			return err
		}
		each := float64(after-before) / storedActions / megabyte
		r.judge("stored for 1 MB of arguments", fmt.Sprintf("%.2f MB", each), "under 2.5 MB", each < 2.5)
		return nil
	})
}

// storedBytes stops the programs, which seals the log. Dead rows and free pages do not count, since they are used again.
func (r *rig) storedBytes(ctx context.Context) (size int64, err error) {
	compact, query := "VACUUM", "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
	if r.Postgres != nil {
		compact, query = "VACUUM FULL", "SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
	}
	if err := errors.Join(r.stop(), r.exec(ctx, compact)); err != nil {
		return 0, err
	}
	err = r.db.QueryRowContext(ctx, query).Scan(&size)
	return size, err
}
