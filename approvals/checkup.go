package approvals

import (
	"context"
	"errors"
	"slices"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Checkup is the gaps of Readiness by subject, with the workers that they were learnt from.
type Checkup struct {
	// Policy is the one in force, and empty while none can be trusted.
	Policy *policy.Policy
	// Published holds the version of every policy that has been in force.
	Published []string
	// Hosts has an entry for each live worker.
	Hosts                                 []string
	PolicyFiles, Secrets, Sandbox, Others []Gap
}

// Checkup examines the deployment for an operator.
func (s *Service) Checkup(ctx context.Context, by auth.Caller) (Checkup, error) {
	readiness, err := s.Readiness(ctx, by)
	if err != nil {
		return Checkup{}, err
	}
	inForce, err := s.TrustedPolicy(ctx)
	workers, workersErr := s.liveWorkers(ctx)
	files, filesErr := s.PolicyGaps(ctx, by)
	var published []string
	publishedErr := s.db.Read(ctx).Model(&models.Publication{}).Distinct().Pluck("version", &published).Error
	if err := errors.Join(err, workersErr, filesErr, publishedErr); err != nil {
		return Checkup{}, err
	}
	checkup := Checkup{
		Policy: inForce, Published: published,
		PolicyFiles: files, Secrets: workers.secretGaps(inForce), Sandbox: workers.sandboxGaps(inForce),
	}
	reported := slices.Concat(checkup.PolicyFiles, checkup.Secrets, checkup.Sandbox)
	for _, w := range workers {
		checkup.Hosts = append(checkup.Hosts, w.Host)
	}
	checkup.Others = slices.DeleteFunc(readiness.Gaps, func(gap Gap) bool { return slices.Contains(reported, gap) })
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
