package reports

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/models"
)

const (
	// OtherTool stands for every tool that the policy in force does not have. No tool can bear this name.
	OtherTool = "(other)"
	// decisionWindow is how far back Vitals looks for decisions.
	decisionWindow = 24 * time.Hour
)

// Vitals is the whole deployment in numbers. It holds nothing that an agent or a person wrote.
type Vitals struct {
	Census []Headcount
	// Decisions holds how long people took over each agent's action that they decided in the last day, shortest first.
	Decisions []time.Duration
	// OldestPending, QueueLag and SealLag are the longest current waits for people, a worker and the sealer.
	OldestPending, QueueLag, SealLag time.Duration
	Workers                          int
	// Unknown counts the unknown outcomes that wait for a person or a look-up.
	Unknown int64
}

// Headcount is the number of a tool's actions that have a status.
type Headcount struct {
	Tool    string
	Status  api.Status
	Actions int64
}

// Vitals reads the numbers from the database, so they are the same in every process.
func (s *Service) Vitals(ctx context.Context) (Vitals, error) {
	inForce, err := s.store.TrustedPolicy(ctx)
	if err != nil {
		return Vitals{}, err
	}
	now, err := s.db.Now(ctx)
	if err != nil {
		return Vitals{}, err
	}
	actions := func() *gorm.DB { return s.db.Read(ctx).Model(&models.Action{}) }
	var v Vitals
	var parked, queued models.Instant
	workers, workersErr := fleet.Live(ctx, s.store)
	unsealed, sealErr := s.audit.UnsealedSince(ctx)
	err = errors.Join(workersErr, sealErr,
		actions().Select("COALESCE(MIN(parked_at), 0)").Where("status = 'pending'").Scan(&parked).Error,
		// An action that a worker holds, or has put off, waits for no worker until busy_until.
		actions().Select("COALESCE(MIN(CASE WHEN busy_until > moved_at THEN busy_until ELSE moved_at END), 0)").
			Where("status = 'submitted' OR (status = 'approved' AND run_by > 0 AND due_at > 0)").Scan(&queued).Error,
		actions().Select("(decided_at - parked_at) * 1000 AS nanoseconds").
			Where("decided_at > 0 AND decided_at > ? AND agent <> ?", now.Add(-decisionWindow), models.RequestAgent).Order("nanoseconds").Scan(&v.Decisions).Error,
		actions().Where("status = 'unknown' AND attention").Count(&v.Unknown).Error,
		s.db.Survey(ctx, func(view *gorm.DB) (err error) {
			v.Census, err = census(view, inForce.Outline().Tools)
			return err
		}),
	)
	age := func(since models.Instant) time.Duration {
		if since == 0 {
			return 0
		}
		return max(now.Sub(since), 0)
	}
	v.OldestPending, v.QueueLag, v.SealLag, v.Workers = age(parked), age(queued), age(unsealed), len(workers)
	return v, err
}

// census folds the names that agents made up, in order of tool and status.
func census(view *gorm.DB, tools []string) (counts []Headcount, err error) {
	all, err := segmentsIn(view)
	if err != nil {
		return nil, err
	}
	const alike = "currency, status, tool"
	groups, err := sumsBy(alike, sumsOfTotals, all.derived(view, "segment_totals"))
	for _, stale := range all.staleRanges() {
		more, staleErr := sumsBy(alike, sumsOfActions, rowsOf(view, "actions", "id", stale.FirstID, stale.EndID))
		groups, err = append(groups, more...), cmp.Or(err, staleErr)
	}
	for _, group := range groups {
		if !slices.Contains(tools, group.Tool) {
			group.Tool = OtherTool
		}
		i, found := slices.BinarySearchFunc(counts, group, func(h Headcount, group models.SegmentTotal) int {
			return cmp.Or(cmp.Compare(h.Tool, group.Tool), cmp.Compare(h.Status, group.Status))
		})
		if !found {
			counts = slices.Insert(counts, i, Headcount{Tool: group.Tool, Status: group.Status})
		}
		counts[i].Actions += int64(group.Count)
	}
	return counts, err
}
