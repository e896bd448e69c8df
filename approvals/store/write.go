package store

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// write makes the last round trip: about one statement for each table that the batch changes.
func (b *batch) write(q *models.Batch) {
	decided := b.active()
	b.writeActions(q, decided)
	b.writeFacts(q, decided)
	b.writeReviews(q, decided)
	b.writeClaims(q, decided)
	b.writeTotals(q, decided)
	b.writeEvents(q, decided)
	models.Insert(q, "ON CONFLICT DO NOTHING", slices.Collect(maps.Values(b.large))...)
}

func (b *batch) writeEvents(q *models.Batch, decided []*entry) {
	var events []models.LoggedEvent
	for _, e := range decided {
		for _, entry := range e.change.Events {
			event := b.Audit.Encode(entry, e.facts.Now)
			if payload := entry.Payload; payload != nil && (payload.Facts != nil || payload.Submission != nil) {
				large := e.change.Action.LargeValues(cmp.Or(payload.Facts, &calls.Facts{}).Targets...)
				event.Payload.Body = b.pack(event.Payload.Body, large)
			}
			events = append(events, event)
		}
	}
	q.InsertEvents(events...)
}

// pack returns JSON as it is stored, and notes the large values that it then refers to.
func (b *batch) pack(text []byte, large []models.LargeValue) []byte {
	packed, found := models.Pack(text, large)
	for _, value := range found {
		b.large[value.Digest] = value
	}
	return packed
}

// execFor adds a statement that takes one list, unless that is empty.
func execFor(q *models.Batch, sql string, list []string) {
	if len(list) > 0 {
		q.Exec(sql, list)
	}
}

// changed returns the rows that are new or differ, given that rows are only added at the end.
func changed[Row any](before, after []Row, same func(was, is Row) bool) (rows []Row) {
	for i, row := range after {
		if i >= len(before) || !same(before[i], row) {
			rows = append(rows, row)
		}
	}
	return rows
}

func (b *batch) writeActions(q *models.Batch, decided []*entry) {
	var added []models.Action
	var edits []models.Edit
	var replaced []string
	for _, e := range decided {
		if e.Draft != nil {
			added = append(added, *e.change.Action)
		} else {
			edits = append(edits, e.edit)
		}
		if e.Replaces != "" {
			replaced = append(replaced, e.Replaces)
		}
		if e.change.Run != e.state.Run {
			edits = append(edits, models.Compare(e.state.Run, e.change.Run))
		}
	}
	execFor(q, "UPDATE actions SET repeat_key = '' WHERE id IN ?", replaced)
	models.Insert(q, "", added...)
	q.Update(edits...)
}

func (b *batch) writeFacts(q *models.Batch, decided []*entry) {
	var revisions []models.Revision
	var targets []models.ActionTarget
	var forgotten []string
	for _, e := range decided {
		if e.change.Revision != nil {
			revision, facts := *e.change.Revision, canon.Marshal(e.change.Revision.Facts)
			revision.Seal = b.Keys.Seal(keyring.Revision, digest.SealedRevisionOf(revision, facts))
			large := e.change.Action.LargeValues(revision.Facts.Targets...)
			revision.Arguments, revision.StoredFacts = b.pack(revision.Arguments, large), string(b.pack(facts, large))
			revisions = append(revisions, revision)
		}
		if e.change.ForgetTargets {
			forgotten = append(forgotten, e.ActionID)
		}
		targets = append(targets, e.change.Targets...)
	}
	models.Insert(q, `ON CONFLICT (action_id, number) DO UPDATE
		SET arguments = excluded.arguments, facts = excluded.facts, read_at = excluded.read_at, seal = excluded.seal`, revisions...)
	execFor(q, "DELETE FROM action_targets WHERE action_id IN ?", forgotten)
	models.Insert(q, "ON CONFLICT DO NOTHING", targets...)
}

func (b *batch) writeReviews(q *models.Batch, decided []*entry) {
	var cast []votes.Cast
	var viewers []models.Viewer
	for _, e := range decided {
		cast = append(cast, changed(e.state.Votes, e.change.Votes, votes.Cast.CountsLike)...)
		viewers = append(viewers, changed(e.state.Viewers, e.change.Viewers, func(was, is models.Viewer) bool { return was == is })...)
		for i, g := range e.change.Grants {
			if i >= len(e.state.Grants) || g.Uses != e.state.Grants[i].Uses || g.RevokedAt != e.state.Grants[i].RevokedAt {
				b.saveGrant(q, g.Grant)
			}
		}
	}
	b.SaveVotes(q, lists.Map(cast, func(v votes.Cast) models.Vote { return v.Vote })...)
	models.Insert(q, "ON CONFLICT (action_id, audience) DO UPDATE SET wanted = excluded.wanted", viewers...)
}

// SaveVotes seals the votes afresh, so that no one can bring one back or reseat it by changing a column.
func (s *Store) SaveVotes(q *models.Batch, cast ...models.Vote) {
	for i, vote := range cast {
		cast[i].Seal = s.Keys.Seal(keyring.Vote, digest.SealedVote(vote))
	}
	models.Insert(q, `ON CONFLICT (id) DO UPDATE
		SET withdrawn_at = excluded.withdrawn_at, seats = excluded.seats, uncounted = excluded.uncounted, seal = excluded.seal`, cast...)
}

// saveGrant seals the grant afresh, so that no one can bring it back by clearing a column.
func (s *Store) saveGrant(q *models.Batch, g models.Grant) {
	g.Seal = s.Keys.Seal(keyring.Grant, digest.SealedGrant(g))
	models.Insert(q, `ON CONFLICT (id) DO UPDATE
		SET uses = excluded.uses, revoked_at = excluded.revoked_at, ended_because = excluded.ended_because, seal = excluded.seal`, g)
}

func (b *batch) writeClaims(q *models.Batch, decided []*entry) {
	var joined []models.Claim
	var left, freed, toggled []string
	for _, e := range decided {
		before, after := e.state.Claims, e.change.Claims
		switch samePlaces := slices.EqualFunc(before, after, samePlace); {
		case !samePlaces && len(before) > 0:
			left, freed = append(left, e.ActionID), append(freed, targetsOf(before)...)
			fallthrough
		case !samePlaces:
			joined = append(joined, after...)
		case len(before) > 0 && before[0].Held != after[0].Held:
			toggled = append(toggled, e.ActionID)
		}
	}
	execFor(q, "DELETE FROM claims WHERE action_id IN ?", left)
	execFor(q, "UPDATE claims SET held = NOT held WHERE action_id IN ?", toggled)
	models.Insert(q, "", joined...)
	for _, e := range decided {
		if e.change.MarkWaiters {
			q.Exec("UPDATE claims SET duplicate_of = ? WHERE target IN ?", e.ActionID, targetsOf(e.state.Claims))
		}
	}
	if len(freed) > 0 {
		models.Load(q, &b.successors, "FROM actions WHERE id IN (SELECT "+firstInLine+" FROM list(?))", lists.Union(freed, nil))
	}
}

func samePlace(was, is models.Claim) bool { return was.Target == is.Target && was.Turn == is.Turn }

func (b *batch) writeTotals(q *models.Batch, decided []*entry) {
	var moved []string
	var tallies []models.Tally
	var runs []models.RunTotal
	for _, e := range decided {
		if !slices.Equal(e.state.Tallies, e.change.Tallies) {
			if len(e.state.Tallies) > 0 {
				moved = append(moved, e.ActionID)
			}
			tallies = append(tallies, e.change.Tallies...)
		}
		was, is := runShare(e.state.Action), runShare(e.change.Action)
		is.Calls, is.Parked = is.Calls-was.Calls, is.Parked-was.Parked
		runs = append(runs, is)
	}
	execFor(q, "DELETE FROM tallies WHERE action_id IN ?", moved)
	models.Insert(q, "", tallies...)
	addToBuckets(q, b.counted)
	addToRuns(q, runs)
}
