package admin

import (
	"cmp"
	"errors"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// A policy can be published without any server's file changing. Those files are then out of date, and must not undo it.

// ErrFileUnchanged says that a server's file was left alone, since it is no news.
var ErrFileUnchanged = errors.New("the policy file has not changed")

// InForce returns the stored file of the policy in force, without compiling it. That is empty if there is none, or it was tampered with.
func (s *Service) InForce(db *gorm.DB) (models.Policy, error) {
	last, err := store.LastPublication(db)
	if err != nil || !s.store.GenuinePublication(last) {
		return models.Policy{}, err
	}
	stored, err := models.Find[models.Policy](db.Where("version = ?", last.Version))
	if stored == nil || canon.DigestBytes(stored.Source) != last.Version {
		return models.Policy{}, err
	}
	return *stored, nil
}

// History is what the audit log says of policies: each publication, and each proposal of a server's file. The newest is first.
type History []audit.Record

// History reads the history.
func (s *Service) History(db *gorm.DB) (History, error) {
	published, publishedErr := s.store.Audit.Since(db, audit.PolicyPublished, 0)
	proposed, proposedErr := s.store.Audit.Since(db, audit.PolicyFileProposed, 0)
	history := slices.Concat(published, proposed)
	slices.SortFunc(history, func(a, b audit.Record) int { return cmp.Compare(b.ID, a.ID) })
	return history, cmp.Or(publishedErr, proposedErr)
}

func (h History) latest(matches func(audit.Record) bool) audit.Record {
	if i := slices.IndexFunc(h, matches); i >= 0 {
		return h[i]
	}
	return audit.Record{}
}

// LastPublished returns the zero Record if nothing ever was.
func (h History) LastPublished() audit.Record {
	return h.latest(func(r audit.Record) bool { return audit.Type(r.Type) == audit.PolicyPublished })
}

// OutranksFiles reports whether the policy in force came from a proposal or a command.
func (h History) OutranksFiles() bool { return h.LastPublished().Details.Origin != "" }

// LastProposed returns the latest proposal of a server's file with a version, or the zero Record.
func (h History) LastProposed(version string) audit.Record {
	return h.latest(func(r audit.Record) bool {
		return audit.Type(r.Type) == audit.PolicyFileProposed && r.Details.PolicyVersion == version
	})
}

// LastFile returns the version of the file that a server last published or proposed.
func (h History) LastFile() string {
	return h.latest(func(r audit.Record) bool { return r.Details.Origin == "" }).Details.PolicyVersion
}

// IsRepeat reports whether a server's file is the last that any acted on, or has been proposed against the policy in force.
func (h History) IsRepeat(version string) bool {
	return h.LastFile() == version || h.LastProposed(version).ID > h.LastPublished().ID
}

// Reading is a server's reading of its policy file.
type Reading struct {
	File *policy.Policy
	// Signal is true on SIGHUP, and Before is then what the same server last read, if it ever could.
	Signal bool
	Before *policy.Policy
}

// Changed reports whether a signal follows a change to what the file says. One may just as well follow a new certificate.
func (r Reading) Changed(history History, inForce models.Policy) bool {
	said := func(source []byte) bool { return r.Before != nil && policy.SaysTheSame(r.Before.Source, source) }
	if !r.Signal || said(r.File.Source) {
		return false
	}
	// Another server may have acted on this change long ago.
	return said(inForce.Source) || history.LastFile() != r.File.Version
}

// requireNews returns ErrFileUnchanged if the file would replace a policy that came from no server's file, for no reason,
// and a RejectedError if a person has turned it down.
// A server that starts cannot know what its own file was, so it goes by all that the deployment has had.
func (s *Service) requireNews(db *gorm.DB, reading Reading) error {
	inForce, err := s.InForce(db)
	if err != nil || inForce.Version == reading.File.Version {
		return err
	}
	history, err := s.History(db)
	if err == nil {
		err = s.requireUnrejected(db, reading.File, history)
	}
	if err != nil || inForce.Version == "" || !history.OutranksFiles() || reading.Changed(history, inForce) {
		return err
	}
	if reading.Signal || history.LastProposed(reading.File.Version).ID != 0 {
		return ErrFileUnchanged
	}
	known, err := wasPublished(db, reading.File)
	if known {
		return ErrFileUnchanged
	}
	return err
}

// wasPublished reports whether a file says what some policy has, layout and comments aside.
func wasPublished(db *gorm.DB, file *policy.Policy) (bool, error) {
	same, err := models.Find[models.Policy](db.Select("version").Where("version = ?", file.Version))
	if same != nil || err != nil {
		return same != nil, err
	}
	return saysTheSameAsAny(db, file)
}

func saysTheSameAsAny(policies *gorm.DB, file *policy.Policy) (bool, error) {
	var published []models.Policy
	err := policies.Find(&published).Error
	return slices.ContainsFunc(published, func(p models.Policy) bool { return policy.SaysTheSame(file.Source, p.Source) }), err
}
