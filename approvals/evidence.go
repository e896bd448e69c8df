package approvals

import (
	"context"
	"errors"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// maxRefusals bounds the one kind of event that anyone with a credential can add at will.
const maxRefusals = 200

// Evidence is the record of how one action was decided, as of one moment. Sensitive values are masked throughout.
type Evidence struct {
	// Action holds only what the log vouches for.
	Action    *models.Action
	Revisions []*RevisionEvidence
	// Events holds every event but the refused votes that Omitted counts. Of a payload, only the text is kept.
	Events  []audit.Record
	Omitted int
	// FailedCheck is what Twokey read when it ended the action, or nil.
	FailedCheck *FailedCheck
	// Fault says how the stored rows disagree with the log, or is empty.
	Fault   string
	TakenAt time.Time
}

// RevisionEvidence is one revision: what was shown, who voted on it, and how it was checked again.
type RevisionEvidence struct {
	Number int
	// Shown is nil if the action was erased, or ended before policy had worked out its facts.
	Shown *models.Revision
	// Verdict is the event that first sent it to review or decided it, and Edit the one that began it. Either may be nil.
	Verdict, Edit *audit.Record
	Votes         []VoteEvidence
	Revalidations []audit.Record
}

// VoteEvidence is a vote with its events, which are nil if the log lacks them.
type VoteEvidence struct {
	CastVote
	Cast, Withdrawal *audit.Record
}

// Evidence returns the record of an action that the caller may see.
func (s *Service) Evidence(ctx context.Context, caller auth.Caller, id string) (*Evidence, error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	e := &Evidence{TakenAt: now.Time()}
	var shown []*models.Revision
	var votes []CastVote
	var told *story
	err = s.db.Snapshot(ctx, func(view *gorm.DB) (err error) {
		if e.Action, err = get(view, caller, id); err != nil {
			return err
		}
		if err := view.Where("action_id = ?", id).Order("number").Find(&shown).Error; err != nil {
			return err
		}
		if votes, err = s.castVotes(view, id); err != nil {
			return err
		}
		told, err = s.loadEvents(view, e)
		return err
	})
	if err != nil {
		return nil, err
	}
	m := maskOf(e.Action)
	shown = slices.DeleteFunc(shown, func(revision *models.Revision) bool { return !genuine(revision, s.keys) })
	e.Action = told.vouched(shown)
	for i := range e.Events {
		e.Events[i].Payload.Text = m.Text(e.Events[i].Payload.Text)
		e.fileEvent(&e.Events[i])
	}
	for _, revision := range shown {
		revision.Arguments, revision.Facts = m.Arguments(revision.Arguments), maskedFacts(m, revision.Facts)
		e.revision(revision.Number).Shown = revision
	}
	for _, vote := range votes {
		vote.Comment = m.Text(vote.Comment)
		e.fileVote(vote)
	}
	slices.SortFunc(e.Revisions, func(a, b *RevisionEvidence) int { return a.Number - b.Number })
	return e, nil
}

func (s *Service) loadEvents(view *gorm.DB, e *Evidence) (*story, error) {
	told, refusals := newStory(e.Action), 0
	err := s.reconcile(view, []*models.Action{e.Action}, func(record audit.Record) {
		told.follow(record)
		if facts := record.Payload.Facts; facts != nil && endedByCheck(record.Details.Status) {
			e.FailedCheck = &FailedCheck{Facts: maskedFacts(maskOf(e.Action), *facts), At: record.At}
		}
		if audit.Type(record.Type) == audit.VoteRefused {
			if refusals++; refusals > maxRefusals {
				e.Omitted++
				return
			}
		}
		record.Payload = audit.Payload{Text: record.Payload.Text}
		e.Events = append(e.Events, record)
	})
	if mismatch, ok := errors.AsType[*MismatchError](err); ok {
		e.Fault, err = mismatch.Cause, nil
	}
	return told, err
}

func (e *Evidence) revision(number int) *RevisionEvidence {
	i := slices.IndexFunc(e.Revisions, func(r *RevisionEvidence) bool { return r.Number == number })
	if i < 0 {
		i, e.Revisions = len(e.Revisions), append(e.Revisions, &RevisionEvidence{Number: number})
	}
	return e.Revisions[i]
}

func (e *Evidence) fileEvent(record *audit.Record) {
	kind := audit.Type(record.Type)
	if kind == audit.Tampered {
		return
	}
	r := e.revision(record.Details.Revision)
	switch kind {
	case audit.Edited:
		r.Edit = record
	case audit.Reassessed, audit.Became(api.StatusRunning):
		r.Revalidations = append(r.Revalidations, *record)
	case audit.Became(api.StatusApproved):
		if r.Verdict == nil {
			r.Verdict = record
		}
	case audit.Became(api.StatusPending), audit.Became(api.StatusDenied), audit.Became(api.StatusStale):
		switch {
		case r.Verdict != nil:
			r.Revalidations = append(r.Revalidations, *record)
		case r.Number > 1 && r.Edit == nil:
			// The check that began this revision is the one that the last revision failed.
			previous := e.revision(r.Number - 1)
			previous.Revalidations = append(previous.Revalidations, *record)
		}
		// An allowed action can be sent to review at its last check, within the same revision.
		if r.Verdict == nil || (r.Verdict.Details.Status == api.StatusApproved && record.Details.Status == api.StatusPending) {
			r.Verdict = record
		}
	}
}

func (e *Evidence) fileVote(vote CastVote) {
	find := func(kind audit.Type) *audit.Record {
		for i, record := range e.Events {
			if audit.Type(record.Type) == kind && record.Details.VoteID == vote.ID {
				return &e.Events[i]
			}
		}
		return nil
	}
	r := e.revision(vote.Revision)
	r.Votes = append(r.Votes, VoteEvidence{
		CastVote: vote, Cast: find(audit.VoteCast), Withdrawal: find(audit.VoteWithdrawn),
	})
}
