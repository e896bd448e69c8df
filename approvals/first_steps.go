package approvals

import (
	"context"
	"errors"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// FirstSteps says how far a new deployment has come. Every person may know, so that an empty inbox explains itself.
type FirstSteps struct {
	// HasAction is true once an action has run or been sent to review.
	HasPolicy, HasReviewer, HasAgent, HasAction bool
	// Only admins are told the rest. UnmetRules says which of the policy's rules the reviewers cannot meet yet,
	// and MissingSecrets which of its variables the workers lack.
	UnmetRules, MissingSecrets []Gap
	// LastAction is the latest action, or nil.
	LastAction *models.Action
}

// Done reports whether nothing is missing that every deployment needs.
func (f FirstSteps) Done() bool { return f.HasPolicy && f.HasReviewer && f.HasAgent && f.HasAction }

// FirstSteps finds what a new deployment still lacks.
func (s *Service) FirstSteps(ctx context.Context, by auth.Caller) (FirstSteps, error) {
	inForce, err := s.Policy(ctx)
	if errors.Is(err, ErrPolicyTampered) {
		// That is no new deployment, and Readiness reports it.
		return FirstSteps{HasPolicy: true, HasReviewer: true, HasAgent: true, HasAction: true}, nil
	}
	db := s.db.Read(ctx)
	reviewers, reviewersErr := activeReviewers(db)
	agent, agentErr := models.Find[models.Agent](db.Select("name").Where("revoked_at = 0"))
	action, actionErr := models.Find[models.Action](db.Select("id").Where("status = ? OR status = ? OR parked_at <> 0", api.StatusSucceeded, api.StatusUnknown))
	if err := errors.Join(err, reviewersErr, agentErr, actionErr); err != nil {
		return FirstSteps{}, err
	}
	steps := FirstSteps{HasPolicy: inForce.Version != "", HasReviewer: len(reviewers) > 0, HasAgent: agent != nil, HasAction: action != nil}
	if steps.Done() || !by.ActsAs(models.RoleAdmin) {
		return steps, nil
	}
	for _, rule := range inForce.Requirements() {
		steps.UnmetRules = append(steps.UnmetRules, ruleGaps(inForce, rule, reviewers, nil)...)
	}
	workers, err := s.liveWorkers(ctx)
	if err != nil {
		return steps, err
	}
	steps.MissingSecrets = workers.secretGaps(inForce)
	steps.LastAction, err = models.Find[models.Action](selection.Brief(db).Order("id DESC"))
	return steps, err
}
