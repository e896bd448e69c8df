package store

import (
	"context"
	"hash/crc32"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
)

const (
	// RedeliverAfter is how long a job may go unhandled before the sweeper takes it for lost.
	RedeliverAfter = 3 * time.Second
	// SweepBatch is how many actions Due and Late return at most for each of their queries.
	SweepBatch = 500
)

// JobRow is as much of an action as a worker needs to give it its turn.
type JobRow struct {
	ID, Agent, Tool string
	Status          api.Status
}

// Job returns the message that asks a worker to look at the action.
func (r JobRow) Job() queue.Job {
	return queue.Job{ActionID: r.ID, Status: r.Status, Agent: crc32.ChecksumIEEE([]byte(r.Agent)), Tool: crc32.ChecksumIEEE([]byte(r.Tool))}
}

// Due returns some of the actions that are due, from each agent and status in turn.
func (s *Store) Due(ctx context.Context, now models.Instant) ([]JobRow, error) {
	return models.Rows[JobRow](s.DB.Read(ctx), `FROM actions WHERE due_at > 0 AND due_at <= ?
		ORDER BY ROW_NUMBER() OVER (PARTITION BY agent, status ORDER BY due_at) LIMIT ?`, now, SweepBatch)
}

// Postpone returns those of the actions that are still due, and makes them due again at
// the given time. Concurrent callers get different actions.
func (s *Store) Postpone(ctx context.Context, among []string, now, until models.Instant) (due []JobRow, err error) {
	if len(among) == 0 {
		return nil, nil
	}
	var first, last models.Batch
	first.UseIndexes()
	models.LoadLocked(&first, &due, false, "FROM actions WHERE id IN ? AND due_at + 0 BETWEEN 1 AND ?", among, now)
	err = s.DB.WriteBetween(ctx, &first, &last, func(*models.Tx) error {
		last.Exec("UPDATE actions SET due_at = ? WHERE id IN ?", until, lists.Map(due, func(row JobRow) string { return row.ID }))
		return nil
	})
	return due, err
}

// Late returns some of the actions whose time for review, or for running, is up, and some that are due to escalate.
func (s *Store) Late(ctx context.Context) (late []JobRow, err error) {
	now, err := s.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	var q models.Batch
	q.UseIndexes()
	models.Load(&q, &late, "FROM actions WHERE status = 'pending' AND review_by <= ? ORDER BY review_by LIMIT ?", now, SweepBatch)
	models.Load(&q, &late, `FROM actions WHERE status = 'pending' AND escalates_at > 0 AND escalates_at <= ? AND review_by + 0 > ?
		ORDER BY escalates_at LIMIT ?`, now, now, SweepBatch)
	models.Load(&q, &late, "FROM actions WHERE status = 'approved' AND run_by > 0 AND run_by <= ? ORDER BY run_by LIMIT ?", now, SweepBatch)
	err = models.Send(s.DB.Read(ctx), &q)
	return late, err
}

// RenewLease keeps an action with the worker that has it. It does not go through Apply, so that it never waits in line.
func (s *Store) RenewLease(ctx context.Context, id string, leases []string, length time.Duration) error {
	var now models.Instant
	var first, last models.Batch
	first.Clock(&now)
	return s.DB.WriteBetween(ctx, &first, &last, func(*models.Tx) error {
		last.Exec("UPDATE actions SET busy_until = ?, due_at = ? WHERE id = ? AND lease IN ?", now.Add(length), now.Add(length), id, leases)
		return nil
	})
}
