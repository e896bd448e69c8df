// Package verify holds the stored rows against the audit log, and shows what the log vouches for. It changes nothing.
package verify

import (
	"context"
	"errors"
	"strconv"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Service answers auditors, and whoever asks for the evidence of an action.
type Service struct {
	store *store.Store
}

// New returns the service of a deployment.
func New(stored *store.Store) *Service {
	return &Service{store: stored}
}

// Proof is what an auditor keeps in order to check the log later.
type Proof struct {
	PublicKey  string
	Checkpoint audit.Checkpoint
	// Fault says why there is no checkpoint, or is empty.
	Fault string
}

// Proof returns the log's key and its latest checkpoint of at most so many events, for an auditor.
func (s *Service) Proof(ctx context.Context, caller auth.Caller, upTo int64) (proof Proof, err error) {
	if err := caller.Require(models.RoleAuditor); err != nil {
		return proof, err
	}
	proof.PublicKey = s.store.Audit.PublicKey()
	proof.Checkpoint, err = s.store.Audit.CheckpointUpTo(ctx, upTo)
	if fault, ok := errors.AsType[*audit.BrokenError](err); ok {
		proof.Fault, err = fault.Cause, nil
	}
	return proof, err
}

// Verify checks the log, and then every action and vote against it, for an auditor. If earlier is
// not nil, the log must extend that checkpoint. A fault is an *audit.BrokenError or a *MismatchError.
// progress may be nil.
func (s *Service) Verify(ctx context.Context, caller auth.Caller, earlier []byte, progress audit.Progress) (audit.Report, error) {
	if err := caller.Require(models.RoleAuditor); err != nil {
		return audit.Report{}, err
	}
	rows := func(view *gorm.DB) error { return s.reconcileAll(view, progress) }
	return s.store.Audit.Verify(ctx, audit.Checks{Earlier: earlier, Rows: rows, Progress: progress})
}

// payloadSize bounds an event's payload, which may refer to any of its action's large values.
const payloadSize = `COALESCE((SELECT length(body) + (SELECT COALESCE(SUM(length(body)), 0) FROM large_values WHERE action_id = events.action_id)
	FROM payloads WHERE event_id = events.id), 0)`

// Events returns a page of the audit log, oldest first, for an auditor.
func (s *Service) Events(ctx context.Context, caller auth.Caller, actionID, cursor string, limit int) (page api.Page[api.Event], err error) {
	if err := caller.Require(models.RoleAuditor); err != nil {
		return page, err
	}
	if limit < 1 {
		return page, selection.ErrBadLimit
	}
	query := audit.Query{ActionID: models.Storable(actionID), Payloads: true}
	if cursor != "" {
		if _, err := placeOf(cursor); err == nil {
			return page, api.Problemf(api.ProblemInvalidParameter, "This cursor needs follow=true.")
		}
		if query.AfterID, err = strconv.ParseInt(cursor, 10, 64); err != nil {
			return page, selection.ErrBadCursor
		}
	}
	later := s.store.DB.Read(ctx).Model(&models.Event{}).Where("id > ?", query.AfterID).Where(&models.Event{ActionID: query.ActionID}).Order("id")
	if limit, err = selection.Fitting(later, payloadSize, limit); err != nil {
		return page, err
	}
	query.Limit = limit + 1
	events, err := s.store.Audit.Events(ctx, query)
	return selection.PageOf(events, limit, func(e api.Event) string { return strconv.FormatInt(e.ID, 10) }), err
}
