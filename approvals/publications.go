package approvals

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// Publication is one time that a policy was put in force.
type Publication struct {
	models.Publication
	// Sealed is false for a row that Twokey did not write, or that was changed since.
	Sealed bool
}

// PolicyVersion is a stored policy file.
type PolicyVersion struct {
	models.Policy
	// Intact is false if the source no longer has the digest that names it.
	Intact bool
}

// Publications lists every publication, the one in force first.
func (s *Service) Publications(ctx context.Context, by auth.Caller) ([]Publication, error) {
	if err := requirePolicyReader(by); err != nil {
		return nil, err
	}
	var rows []models.Publication
	if err := s.db.Read(ctx).Order("number DESC").Find(&rows).Error; err != nil {
		return nil, err
	}
	publications := make([]Publication, len(rows))
	for i, row := range rows {
		publications[i] = Publication{Publication: row, Sealed: s.sealed(row)}
	}
	return publications, nil
}

// PolicyVersion returns the source of a version, in force or not.
func (s *Service) PolicyVersion(ctx context.Context, by auth.Caller, version string) (*PolicyVersion, error) {
	if err := requirePolicyReader(by); err != nil {
		return nil, err
	}
	stored, err := models.Find[models.Policy](s.db.Read(ctx).Where("version = ?", models.Storable(version)))
	if err != nil {
		return nil, err
	}
	if stored == nil {
		return nil, api.Problemf(api.ProblemNotFound, "No policy with that version was published.")
	}
	return &PolicyVersion{Policy: *stored, Intact: canon.DigestBytes(stored.Source) == stored.Version}, nil
}

func requirePolicyReader(by auth.Caller) error {
	if by.Require(models.RoleAdmin) != nil && by.Require(models.RoleAuditor) != nil {
		return api.Problemf(api.ProblemForbidden, "This needs the admin or the auditor role.")
	}
	return nil
}
