package reports

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

// timedVote is what a reviewer's habits need of a vote that stands.
type timedVote struct {
	AskedAt, CastAt   models.Instant
	Approves, OwnEdit bool
}

// votesByPerson is keyed by id. Segments store it as a gob, since a year of votes takes too long to read as JSON.
type votesByPerson map[string][]timedVote

// votesSince returns the votes that were cast from some time on, however old their actions are.
func votesSince(view *gorm.DB, all segments, since models.Instant) (votesByPerson, error) {
	var stored []models.SegmentVote
	if err := all.derived(view, "segment_votes").Where("last_cast_at >= ?", since).Find(&stored).Error; err != nil {
		return nil, err
	}
	// In order, they need next to no sorting.
	slices.SortFunc(stored, func(a, b models.SegmentVote) int { return strings.Compare(a.Segment, b.Segment) })
	votes := votesByPerson{}
	for _, row := range stored {
		var more votesByPerson
		if err := gob.NewDecoder(bytes.NewReader(row.Votes)).Decode(&more); err != nil {
			return nil, fmt.Errorf("read column votes: %w", err)
		}
		for person, theirs := range more {
			votes[person] = append(votes[person], slices.DeleteFunc(theirs, func(v timedVote) bool { return v.CastAt < since })...)
		}
	}
	for _, selected := range all.stale().runs(rowsOf(view, "votes", "action_id")) {
		if err := votes.read(selected.Where("cast_at >= ?", since)); err != nil {
			return nil, err
		}
	}
	return votes, nil
}

// read adds a selection of the table votes.
func (votes votesByPerson) read(selected *gorm.DB) (err error) {
	// An edit makes a revision, so a vote on the first spares the look at its action and its voter.
	rows, err := selected.Where("withdrawn_at = 0").Select(`person_id, vote, asked_at, cast_at,
		CASE WHEN revision > 1 THEN (SELECT editors FROM actions WHERE actions.id = action_id AND edited_revision = votes.revision) END,
		CASE WHEN revision > 1 THEN (SELECT email FROM people WHERE people.id = person_id) END`).Rows()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()

	var vote models.Vote
	var editors, email *string
	for rows.Next() {
		if err := rows.Scan(&vote.PersonID, &vote.Vote, &vote.AskedAt, &vote.CastAt, &editors, &email); err != nil {
			return err
		}
		votes[vote.PersonID] = append(votes[vote.PersonID], timedVote{
			AskedAt: vote.AskedAt, CastAt: vote.CastAt, Approves: vote.Vote == api.Approve,
			OwnEdit: editors != nil && strings.Contains(*editors, string(canon.Marshal(email))),
		})
	}
	return rows.Err()
}

func (votes votesByPerson) store(tx *models.Tx, segment string) error {
	if len(votes) == 0 {
		return nil
	}
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(votes); err != nil {
		return err
	}
	row := models.SegmentVote{Segment: segment, Votes: encoded.Bytes()}
	for _, theirs := range votes {
		for _, vote := range theirs {
			row.LastCastAt = max(row.LastCastAt, vote.CastAt)
		}
	}
	return tx.Create(&row).Error
}
