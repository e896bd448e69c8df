package admin

import (
	"cmp"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// RejectedError says that a server's file was left alone, since a person rejected a proposal that says the same.
type RejectedError struct{ Proposal *models.Action }

func (e RejectedError) Error() string { return "the policy was rejected in " + e.Proposal.ID }

// NoteProposal logs what a request proposes. That outlasts the erasure of its text. The kind is PolicyProposed or PolicyFileProposed.
func (s *Service) NoteProposal(tx *models.Tx, kind audit.Type, actor string, proposed *policy.Policy, request string) error {
	details := audit.Details{PolicyVersion: proposed.Version, PolicyMeaning: proposed.Meaning(), Request: request}
	return s.store.Audit.Append(tx, audit.Entry{Type: kind, Actor: actor, Details: details})
}

// Rejection returns the last rejected proposal that says what a file does. It returns nil if there is none, or that policy was published since.
func (s *Service) Rejection(db *gorm.DB, file *policy.Policy) (*models.Action, error) {
	byAdmins, adminsErr := s.store.Audit.Since(db, audit.PolicyProposed, 0)
	byServers, serversErr := s.store.Audit.Since(db, audit.PolicyFileProposed, 0)
	meaning := file.Meaning()
	var requests []string
	for _, proposal := range slices.Concat(byAdmins, byServers) {
		if proposal.Details.PolicyMeaning == meaning {
			requests = append(requests, proposal.Details.Request)
		}
	}
	if err := cmp.Or(adminsErr, serversErr); err != nil || requests == nil {
		return nil, err
	}
	rejected, err := models.Find[models.Action](db.Select("id", "finished_at").
		Where("id IN ? AND status = ?", requests, api.StatusRejected).Order("finished_at DESC"))
	if rejected == nil {
		return nil, err
	}
	overruled, err := saysTheSameAsAny(db.Where("version IN (SELECT version FROM publications WHERE published_at > ?)", rejected.FinishedAt), file)
	if overruled || err != nil {
		return nil, err
	}
	return rejected, nil
}

// requireUnrejected returns a RejectedError, unless the file is the last that was published: that changes nothing, or mends tampering.
func (s *Service) requireUnrejected(db *gorm.DB, file *policy.Policy, history History) error {
	if history.LastPublished().Details.PolicyVersion == file.Version {
		return nil
	}
	rejected, err := s.Rejection(db, file)
	if rejected != nil {
		return RejectedError{rejected}
	}
	return err
}
