package approvals

import (
	"context"
	"errors"

	"gorm.io/gorm"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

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
	proof.PublicKey = s.audit.PublicKey()
	proof.Checkpoint, err = s.audit.CheckpointUpTo(ctx, upTo)
	if fault, ok := errors.AsType[*audit.BrokenError](err); ok {
		proof.Fault, err = fault.Cause, nil
	}
	return proof, err
}

// Verify checks the log, and then every action and vote against it, for an auditor. If earlier is
// not nil, the log must extend that checkpoint. A fault is an *audit.BrokenError or a *MismatchError.
func (s *Service) Verify(ctx context.Context, caller auth.Caller, earlier []byte) (audit.Report, error) {
	return s.VerifyWithProgress(ctx, caller, earlier, nil)
}

// VerifyWithProgress is Verify for someone who waits.
func (s *Service) VerifyWithProgress(ctx context.Context, caller auth.Caller, earlier []byte, progress audit.Progress) (audit.Report, error) {
	if err := caller.Require(models.RoleAuditor); err != nil {
		return audit.Report{}, err
	}
	rows := func(view *gorm.DB) error { return s.reconcileAll(view, progress) }
	return s.audit.VerifyWith(ctx, audit.Checks{Earlier: earlier, Rows: rows, Progress: progress})
}
