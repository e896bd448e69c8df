package requests

import (
	"context"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// A request has one seat. Its name is no group's, since it has a space.
const (
	adminSeat = "another admin"
	otherSeat = "a reviewer or auditor"
)

// runWithin is how long an approved request waits for a worker.
const runWithin = time.Hour

// termsFor gives the seat to the admins among some people who have none of the barred addresses or, if there is none, to the rest.
func termsFor(signedIn []*models.Person, barred []string, reason string) models.Terms {
	others := slices.DeleteFunc(slices.Clone(signedIn), func(p *models.Person) bool {
		return len(p.Roles) == 0 || p.HeldByAny(barred)
	})
	seat, deciders := adminSeat, slices.DeleteFunc(slices.Clone(others), func(p *models.Person) bool { return !p.Has(models.RoleAdmin) })
	if len(deciders) == 0 {
		seat, deciders = otherSeat, others
	}
	return models.Terms{
		Reasons:     []calls.Reason{{Rule: "built in", Message: reason}},
		Requirement: dualcontrol.Requirement{Rules: []dualcontrol.Rule{{Seats: []string{seat}}}},
		Deciders:    lists.Map(deciders, func(p *models.Person) string { return p.Email }), Barred: barred,
		RunWithinMillis: runWithin.Milliseconds(),
	}
}

func pending(db *gorm.DB) *gorm.DB {
	return db.Model(&models.Action{}).Where("agent = ? AND status = 'pending'", models.RequestAgent)
}

// Reseat checks those pending requests again that other people may now decide. Call it when someone
// has signed in, or their access has changed. It keeps inboxes true; safety does not depend on it.
func (s *Service) Reseat(ctx context.Context) error {
	var open []*models.Action
	if err := selection.Brief(pending(s.store.DB.Read(ctx))).Find(&open).Error; err != nil || len(open) == 0 {
		return err
	}
	people, err := s.directory.WhoHaveSignedIn(ctx)
	for _, a := range open {
		if err == nil && !slices.Equal(termsFor(people, a.Terms.Barred, "").Deciders, a.Terms.Deciders) {
			err = s.Process(ctx, a.ID)
		}
	}
	return err
}
