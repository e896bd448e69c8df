package approvals

import (
	"context"
	"errors"
	"slices"

	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/policy"
)

// Checkup is the gaps of Readiness by subject, with the workers that they were learnt from.
type Checkup struct {
	// Policy is the one in force, and empty while none can be trusted.
	Policy *policy.Policy
	// Hosts has an entry for each live worker.
	Hosts                    []string
	Secrets, Sandbox, Others []Gap
}

// Checkup examines the deployment for an operator.
func (s *Service) Checkup(ctx context.Context, by auth.Caller) (Checkup, error) {
	readiness, err := s.Readiness(ctx, by)
	if err != nil {
		return Checkup{}, err
	}
	inForce, err := s.TrustedPolicy(ctx)
	workers, workersErr := s.liveWorkers(ctx)
	if err := errors.Join(err, workersErr); err != nil {
		return Checkup{}, err
	}
	checkup := Checkup{Policy: inForce, Secrets: workers.secretGaps(inForce), Sandbox: workers.sandboxGaps(inForce)}
	for _, w := range workers {
		checkup.Hosts = append(checkup.Hosts, w.Host)
	}
	checkup.Others = slices.DeleteFunc(readiness.Gaps, func(gap Gap) bool {
		return slices.Contains(checkup.Secrets, gap) || slices.Contains(checkup.Sandbox, gap)
	})
	return checkup, nil
}

// TrustedPolicy takes a tampered policy for none, since reports matter most when work has stopped.
func (s *Service) TrustedPolicy(ctx context.Context) (*policy.Policy, error) {
	inForce, err := s.Policy(ctx)
	if errors.Is(err, ErrPolicyTampered) {
		return &policy.Policy{}, nil
	}
	return inForce, err
}
