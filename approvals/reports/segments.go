package reports

import (
	"iter"
	"slices"
	"sort"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/bloom"
	"github.com/twokey/twokey/models"
)

// Reports do not read every action. Workers cut the past into segments, and derive each one's totals,
// columns and Bloom filter. A reader uses those only for segments in which nothing has happened since, and reads the
// actions of the others, so a worker that is behind makes a report slower and never wrong.

const (
	// endOfIDs sorts after every id.
	endOfIDs = models.ActionIDPrefix + "~"
	// trailLimit is how far behind the audit log the segments may be, and still be of use.
	trailLimit = 5000
	// fewSegments are asked for by name. Those that may hold one key can lie years apart.
	fewSegments = 32
	// batchActions bounds how many actions' columns are in memory at once.
	batchActions = segmentSize
)

// segments are in the order of their ids.
type segments []models.Segment

func storedSegments(db *gorm.DB) (segments, error) {
	return models.Rows[models.Segment](db, "FROM segments ORDER BY first_id")
}

// unsegmented is what there is before any has been built.
func unsegmented() segments { return segments{{EndID: endOfIDs, Stale: true}} }

// segmentsIn returns the segments as they stand in a snapshot: those that workers have yet to mark are stale too.
func segmentsIn(view *gorm.DB) (segments, error) {
	cursor, err := models.Find[models.SegmentCursor](view)
	if cursor == nil {
		return unsegmented(), err
	}
	all, err := storedSegments(view)
	if len(all) < 2 {
		return unsegmented(), err
	}
	trail, _, err := audit.Trail(view, cursor.Position, trailLimit)
	if err != nil || len(trail) >= trailLimit {
		return unsegmented(), err
	}
	// These alone can take a new amount or target before their next event.
	var changed []string
	err = view.Model(&models.Action{}).Where("status IN ('submitted', 'approved') AND id < ?", all[len(all)-1].FirstID).Pluck("id", &changed).Error
	all.invalidate(append(changed, lists.Map(trail, func(t audit.Trace) string { return t.ActionID })...))
	return all, err
}

// invalidate marks the segments of some actions stale, and returns the first ids of those that were not.
func (all segments) invalidate(actionIDs []string) (invalidated []string) {
	for _, id := range actionIDs {
		i := sort.Search(len(all), func(i int) bool { return all[i].EndID > id })
		if id != "" && i < len(all) && !all[i].Stale {
			all[i].Stale, invalidated = true, append(invalidated, all[i].FirstID)
		}
	}
	return invalidated
}

// overlapping keeps the segments that reach into a range of ids.
func (all segments) overlapping(firstID, endID string) segments {
	return slices.DeleteFunc(slices.Clone(all), func(s models.Segment) bool { return s.EndID <= firstID || s.FirstID >= endID })
}

// activeIn keeps the segments in which an action may have been submitted, voted on, decided or finished in a period.
func (all segments) activeIn(period interval) segments {
	return all.where(func(s models.Segment) bool { return s.FirstAt < period.end && s.LastAt >= period.start })
}

// inside parts the segments that lie wholly in a range of ids from the others.
func (all segments) inside(firstID, endID string) (inside, others segments) {
	for _, s := range all {
		if firstID <= s.FirstID && s.EndID <= endID {
			inside = append(inside, s)
		} else {
			others = append(others, s)
		}
	}
	return inside, others
}

// where keeps the segments that pass a test, and the stale ones, of which nothing is known.
func (all segments) where(passes func(models.Segment) bool) segments {
	return slices.DeleteFunc(slices.Clone(all), func(s models.Segment) bool { return !s.Stale && !passes(s) })
}

func (all segments) stale() segments { return all.where(func(models.Segment) bool { return false }) }

func (all segments) firstIDs() []string {
	return lists.Map(all, func(s models.Segment) string { return s.FirstID })
}

// rowsOf selects the rows of a table that are about the actions from one id up to another.
func rowsOf(view *gorm.DB, table, idColumn, firstID, endID string) *gorm.DB {
	return view.Table(table).Where(idColumn+" >= ? AND "+idColumn+" < ?", firstID, endID)
}

// batches yields the segments in their order, as many at a time as hold about batchActions.
func (all segments) batches() iter.Seq[segments] {
	return func(yield func(segments) bool) {
		var batch segments
		actions := 0
		for i, s := range all {
			batch, actions = append(batch, s), actions+s.Size
			if i < len(all)-1 && actions < batchActions && len(batch) < fewSegments {
				continue
			}
			if !yield(batch) {
				return
			}
			batch, actions = nil, 0
		}
	}
}

// staleRanges returns the ids that each run of neighbouring stale segments covers.
func (all segments) staleRanges() (ranges segments) {
	for _, s := range all.stale() {
		if last := len(ranges) - 1; last >= 0 && ranges[last].EndID == s.FirstID {
			ranges[last].EndID = s.EndID
		} else {
			ranges = append(ranges, s)
		}
	}
	return ranges
}

// derived selects a table's rows for the segments that are not stale, and for any others that lie between them.
func (all segments) derived(view *gorm.DB, table string) *gorm.DB {
	rows := view.Table(table)
	if len(all.stale()) == len(all) {
		return rows.Where("1 = 0")
	}
	// A bound that excludes nothing would only lead SQLite to the slower index.
	if first, end := all[0].FirstID, all[len(all)-1].EndID; first != "" || end != endOfIDs {
		rows = rows.Where("segment >= ? AND segment < ?", first, end)
	}
	// Asking for those that were built leaves out the newest, which is always stale.
	outdated := slices.DeleteFunc(all.stale(), func(s models.Segment) bool { return s.BuiltAt == 0 })
	if len(outdated) > 0 {
		rows = rows.Where("segment NOT IN ?", outdated.firstIDs())
	}
	return rows
}

// mayHold keeps the segments that may hold one of the keys.
func (all segments) mayHold(view *gorm.DB, anyOf []bloom.Key) (_ segments, err error) {
	built := slices.DeleteFunc(slices.Clone(all), func(s models.Segment) bool { return s.Stale })
	if len(built) == 0 {
		return all, nil
	}
	selected := view
	if len(built) <= fewSegments {
		selected = view.Where("part IN ? AND segment IN ?", lists.Map(anyOf, bloom.Key.Part), built.firstIDs())
	} else {
		// Only the primary key serves a range of pairs. With old statistics, PostgreSQL would read every part of a range of segments.
		// It cannot tell how few pairs a range holds, which the equality says.
		first, last := built[0].FirstID, built[len(built)-1].FirstID
		for _, part := range lists.Map(anyOf, bloom.Key.Part) {
			selected = selected.Or("(part = ? AND (part, segment) BETWEEN (?, ?) AND (?, ?))", part, part, first, part, last)
		}
	}
	var parts []models.SegmentSieve
	err = selected.Find(&parts).Error
	passed := map[string]bool{}
	for _, part := range parts {
		if slices.ContainsFunc(anyOf, func(key bloom.Key) bool { return key.Part() == part.Part && key.In(part.Bits) }) {
			passed[part.Segment] = true
		}
	}
	return all.where(func(s models.Segment) bool { return passed[s.FirstID] }), err
}
