package reports

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/bloom"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

const (
	day = 24 * time.Hour
	// segmentSize bounds what a search reads for one hit, and what one late change makes a worker read again.
	segmentSize  = 4096
	storeBatch   = 256
	refreshEvery = 500 * time.Millisecond
	// settleTime is how long reports read new or changed actions as they are, before their segment is built.
	settleTime = 30 * time.Second
	// trailSlack is how many events the cursor may trail by, to spare a write on every tick.
	trailSlack = 200
)

// KeepFresh keeps the segments up to date until ctx ends. Any number of processes may run it.
func (s *Service) KeepFresh(ctx context.Context, log *slog.Logger) error {
	refresh := func(ctx context.Context) error { return s.RefreshSegments(ctx, settleTime) }
	return periodic.Repeat(ctx, log, refreshEvery, "prepare the reports", refresh)
}

// RefreshSegments marks the segments in which something has happened, and builds those that have had the time to settle.
func (s *Service) RefreshSegments(ctx context.Context, settle time.Duration) error {
	for {
		if err := s.markSegments(ctx); err != nil {
			return err
		}
		next, err := s.buildSegment(ctx, settle)
		if next == nil || err != nil {
			return err
		}
		if stored, err := s.storeSegment(ctx, next); !stored {
			return err
		}
	}
}

// markSegments follows the audit log, in which every change to an action has an event.
func (s *Service) markSegments(ctx context.Context) error {
	for {
		var cursor *models.SegmentCursor
		var all segments
		var trail []audit.Trace
		var next int64
		err := s.db.Snapshot(ctx, func(view *gorm.DB) (err error) {
			if cursor, err = models.Find[models.SegmentCursor](view); cursor == nil {
				return err
			}
			if trail, next, err = audit.Trail(view, cursor.Position, trailLimit); err != nil {
				return err
			}
			all, err = storedSegments(view)
			return err
		})
		if err != nil {
			return err
		}
		if len(all) == 0 {
			return s.db.Write(ctx, startSegments)
		}
		sealed := slices.DeleteFunc(trail, func(t audit.Trace) bool { return t.Position == nil })
		changed := lists.Map(sealed, func(t audit.Trace) string { return t.ActionID })
		if len(all.invalidate(changed)) == 0 && len(sealed) < trailSlack {
			return nil
		}
		err = s.db.Write(ctx, func(tx *models.Tx) error { return markStale(tx, changed, cursor.Position, next) })
		if err != nil || len(sealed) < trailLimit {
			return err
		}
	}
}

// markStale moves the cursor on to next, unless it has left its position: then another worker has dealt with those events.
func markStale(tx *models.Tx, actionIDs []string, position, next int64) error {
	tx.Lock(models.SegmentsLock)
	if cursor, err := models.Find[models.SegmentCursor](tx.Where("position = ?", position)); cursor == nil {
		return err
	}
	// The segments are read again, since another worker may have built one.
	all, err := storedSegments(tx.DB)
	if err != nil {
		return err
	}
	if invalidated := all.invalidate(actionIDs); len(invalidated) > 0 {
		if err := tx.Exec("UPDATE segments SET stale = TRUE WHERE first_id IN ?", invalidated).Error; err != nil {
			return err
		}
	}
	return tx.Exec("UPDATE segment_cursors SET position = ?", next).Error
}

func startSegments(tx *models.Tx) error {
	tx.Lock(models.SegmentsLock)
	position, err := audit.End(tx.DB)
	if err != nil {
		return err
	}
	for _, table := range []string{"segments", "segment_cursors"} {
		if err := tx.Exec("DELETE FROM " + table).Error; err != nil {
			return err
		}
	}
	if err := tx.Create(&models.SegmentCursor{Singleton: 1, Position: position}).Error; err != nil {
		return err
	}
	return tx.Create(unsegmented()).Error
}

// builtSegment is a segment with all that is derived from it, to take the place of the front of a stale one.
type builtSegment struct {
	models.Segment
	replaces models.Segment
	// position is where the cursor stood when its actions were read.
	position int64
	// erased is how many of its actions were erased by then.
	erased  int64
	totals  []models.SegmentTotal
	columns []models.SegmentColumn
	names   []models.SegmentName
	filter  []models.SegmentSieve
}

// buildSegment builds the front of one stale segment, or returns nil if none is due.
func (s *Service) buildSegment(ctx context.Context, settle time.Duration) (next *builtSegment, err error) {
	now, err := s.db.Now(ctx)
	if err != nil {
		return nil, err
	}
	err = s.db.Survey(ctx, func(view *gorm.DB) error {
		cursor, err := models.Find[models.SegmentCursor](view)
		if cursor == nil {
			return err
		}
		if next, err = nextSegment(view, now, now.Add(-settle)); next != nil {
			next.position = cursor.Position
		}
		return err
	})
	return next, err
}

func nextSegment(view *gorm.DB, now, settled models.Instant) (*builtSegment, error) {
	var due segments
	if err := view.Where("stale AND built_at <= ?", settled).Order("first_id DESC").Limit(2).Find(&due).Error; err != nil {
		return nil, err
	}
	for _, stale := range due {
		endID, err := cutOf(view, stale)
		if err != nil {
			return nil, err
		}
		// Only the newest segment reaches into the present.
		if stale.EndID != endOfIDs || endID <= models.FirstID(models.ActionIDPrefix, settled) {
			return deriveSegment(view, stale, endID, now)
		}
	}
	return nil, nil
}

// cutOf returns where a segment must end in order to hold no actions, or at most segmentSize of one day.
func cutOf(view *gorm.DB, s models.Segment) (endID string, err error) {
	idAt := func(offset int) (id string, err error) {
		err = rowsOf(view, "actions", "id", s.FirstID, s.EndID).Select("id").Order("id").Offset(offset).Limit(1).Scan(&id).Error
		return id, err
	}
	oldest, err := idAt(0)
	if oldest == "" {
		return s.EndID, err
	}
	dawn := models.InstantOf(models.InstantOfID(oldest).Time().Truncate(day))
	if firstOfDay := models.FirstID(models.ActionIDPrefix, dawn); s.FirstID < firstOfDay && firstOfDay <= oldest {
		return firstOfDay, nil
	}
	endID = s.EndID
	if firstOfNextDay := models.FirstID(models.ActionIDPrefix, dawn.Add(day)); oldest < firstOfNextDay {
		endID = min(endID, firstOfNextDay)
	}
	surplus, err := idAt(segmentSize)
	if surplus != "" {
		endID = min(endID, surplus)
	}
	return endID, err
}

// deriveSegment takes texts only as they are stored, and so masked.
func deriveSegment(view *gorm.DB, stale models.Segment, endID string, now models.Instant) (b *builtSegment, err error) {
	b = &builtSegment{Segment: models.Segment{FirstID: stale.FirstID, EndID: endID, BuiltAt: now}, replaces: stale}
	cols, labels, err := b.readColumns(view)
	if b.Size = len(cols.IDs); b.Size == 0 || err != nil {
		return b, err
	}
	times := slices.Concat(cols.Submitted, cols.Decided, cols.Finished, cols.Votes.Cast)
	if times = slices.DeleteFunc(times, func(at int64) bool { return at == 0 }); len(times) > 0 {
		b.FirstAt, b.LastAt = models.Instant(slices.Min(times)), models.Instant(slices.Max(times))
	}
	b.filter = bloomFilterOf(b.FirstID, cols, labels)
	if b.columns, err = cols.encode(b.FirstID); err != nil {
		return nil, err
	}
	if b.names, err = readNames(view, b.Segment); err != nil {
		return nil, err
	}
	if b.erased, err = b.countErased(view); err != nil {
		return nil, err
	}
	const sums = "MIN(amount_minor) AS least_amount, MAX(amount_minor) AS most_amount, " + sumsOfActions
	b.totals, err = sumsBy("currency, status, tool, agent", sums, b.own(view, "actions", "id"))
	for i := range b.totals {
		b.totals[i].Segment = b.FirstID
	}
	return b, err
}

// own selects the rows of a table that are about the segment's actions.
func (b *builtSegment) own(db *gorm.DB, table, idColumn string) *gorm.DB {
	return rowsOf(db, table, idColumn, b.FirstID, b.EndID)
}

func (b *builtSegment) countErased(db *gorm.DB) (erased int64, err error) {
	err = b.own(db, "actions", "id").Where("erased_at <> 0").Count(&erased).Error
	return erased, err
}

// readColumns also returns the labels of the targets, as they are stored.
func (b *builtSegment) readColumns(view *gorm.DB) (cols *columns, labels []string, err error) {
	cols = &columns{}
	if err := cols.readActions(b.own(view, "actions", "id")); err != nil {
		return cols, nil, err
	}
	positions := map[string]int{}
	for position, id := range cols.IDs {
		positions[string(id)] = position
	}
	audiences := make([][]string, len(cols.IDs))
	cols.Targets = make(texts, len(cols.IDs))
	var id, text, lowered string
	err = errors.Join(
		cols.Votes.read(b.own(view, "votes", "action_id"), func(id string) int { return positions[id] }),
		eachRow(b.own(view, "actions", "id").Select("search_text").Order("id"), []any{&text}, func() error {
			cols.SearchTexts = append(cols.SearchTexts, []byte(text))
			return nil
		}),
		eachRow(b.own(view, "action_targets", "action_id").Select("action_id, label, LOWER(label)"), []any{&id, &text, &lowered}, func() error {
			targets := &cols.Targets[positions[id]]
			*targets, labels = append(append(*targets, lowered...), targetSeparator), append(labels, text)
			return nil
		}),
		eachRow(b.own(view, "viewers", "action_id").Select("action_id, audience"), []any{&id, &text}, func() error {
			audiences[positions[id]] = append(audiences[positions[id]], text)
			return nil
		}),
	)
	for _, admitted := range audiences {
		cols.Audiences.add(listOf(lists.Union(admitted, nil)))
	}
	return cols, labels, err
}

func bloomFilterOf(segment string, cols *columns, labels []string) (parts []models.SegmentSieve) {
	var held bloom.Builder
	for _, text := range cols.SearchTexts {
		held.AddText(string(text))
	}
	for _, label := range labels {
		held.AddText(strings.ToLower(label))
	}
	names := lists.Map(cols.Votes.Ballots.Values, func(b ballot) string { return b.PersonID })
	for _, k := range cols.Kinds.Values {
		names = append(names, k.Rules.names()...)
	}
	for _, admitted := range cols.Audiences.Values {
		names = append(names, admitted.names()...)
	}
	for _, name := range names {
		held.Add(bloom.Name(name))
	}
	for number, bits := range held.Parts() {
		parts = append(parts, models.SegmentSieve{Segment: segment, Part: number, Bits: bits})
	}
	return parts
}

// storeSegment reports false if the segment has to be built again.
func (s *Service) storeSegment(ctx context.Context, b *builtSegment) (stored bool, err error) {
	err = s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock(models.SegmentsLock)
		if outdated, err := b.outdated(tx.DB); outdated || err != nil {
			return err
		}
		stored = true
		return b.store(tx)
	})
	return stored && err == nil, err
}

// outdated reports whether something has happened since the segment was read that forbids storing it.
func (b *builtSegment) outdated(db *gorm.DB) (bool, error) {
	trail, _, err := audit.Trail(db, b.position, trailLimit)
	touched := len(trail) >= trailLimit || slices.ContainsFunc(trail, func(t audit.Trace) bool {
		return b.FirstID <= t.ActionID && t.ActionID < b.EndID
	})
	if !touched || err != nil {
		return false, err
	}
	// If another worker has taken the cursor past the event, no one would mark the segment for it.
	if unmoved, err := models.Find[models.SegmentCursor](db.Where("position = ?", b.position)); unmoved == nil {
		return true, err
	}
	// Words that were erased in the meantime must not be written again, even until it is marked.
	erased, err := b.countErased(db)
	return erased != b.erased, err
}

// store does nothing if another worker was first.
func (b *builtSegment) store(tx *models.Tx) error {
	removed := tx.Exec("DELETE FROM segments WHERE first_id = ? AND end_id = ? AND stale", b.replaces.FirstID, b.replaces.EndID)
	if removed.RowsAffected == 0 {
		return removed.Error
	}
	parts := segments{b.Segment}
	if b.EndID < b.replaces.EndID {
		parts = append(parts, models.Segment{FirstID: b.EndID, EndID: b.replaces.EndID, Stale: true})
	}
	if err := tx.Create(parts).Error; err != nil || b.Size == 0 {
		return err
	}
	names := slices.SortedFunc(slices.Values(b.names), func(a, b models.SegmentName) int {
		return cmp.Or(cmp.Compare(a.Audience, b.Audience), cmp.Compare(a.Field, b.Field), cmp.Compare(a.Name, b.Name))
	})
	for _, rows := range []any{b.totals, b.columns, slices.Compact(names), b.filter} {
		if err := tx.CreateInBatches(rows, storeBatch).Error; err != nil {
			return err
		}
	}
	return nil
}

// columns holds what reports ask of some actions, each in the order of their ids. A segment stores every column
// as one value, so a report reads only those that it needs, and tests a day's actions in a fraction of a millisecond.
// Whoever changes a column must have all segments built again, by a migration that deletes them.
type columns struct {
	IDs   texts
	Kinds dictionary[kind]
	// Amounts is in minor units. The times are instants, and Waits the microseconds that reviewers took to decide.
	// They are plain integers, which gob decodes several times as fast as a named type.
	Amounts, Submitted, Decided, Finished, Waits []int64
	Audiences                                    dictionary[nameList]
	Votes                                        voteColumns
	// Targets holds each action's labels in lower case, parted by targetSeparator.
	SearchTexts, Targets texts
}

// targetSeparator is no UTF-8, so nothing that a filter asks for can span two labels.
const targetSeparator = 0xff

// byName returns a pointer to each column, under the name that it is stored by.
func (c *columns) byName() map[string]any {
	return map[string]any{
		"ids": &c.IDs, "kinds": &c.Kinds, "amounts": &c.Amounts,
		DateSubmitted: &c.Submitted, DateDecided: &c.Decided, DateFinished: &c.Finished, "waits": &c.Waits,
		"audiences": &c.Audiences, "votes": &c.Votes, "search_texts": &c.SearchTexts, "targets": &c.Targets,
	}
}

// kind is what many actions have in common.
type kind struct {
	Status                api.Status
	Tool, Agent, Currency string
	Rules                 nameList
	Review                reviewState
}

func (k kind) total(s sum) models.SegmentTotal {
	return models.SegmentTotal{Currency: k.Currency, Status: k.Status, Count: s.count, High: s.high, Low: s.low}
}

// voteColumns holds votes in the order of their actions.
type voteColumns struct {
	// Actions holds the position of each vote's action.
	Actions     []int
	Ballots     dictionary[ballot]
	Asked, Cast []int64
}

// ballot is what many votes have in common.
type ballot struct {
	PersonID  string
	Vote      api.Vote
	Uncounted api.Uncounted
	// OwnEdit is true of a vote on a revision that the voter made.
	OwnEdit bool
}

// texts is a column that is stored as it is, each ended by NUL, which no stored text holds.
type texts [][]byte

// nameList is a list of names that can be compared: they are parted by NUL.
type nameList string

func listOf(names []string) nameList { return nameList(strings.Join(names, "\x00")) }

func (l nameList) names() []string {
	return strings.FieldsFunc(string(l), func(r rune) bool { return r == 0 })
}

func (l nameList) holds(name string) bool { return slices.Contains(l.names(), name) }

// dictionary is a column with few distinct values. Index holds each row's place among them.
type dictionary[Value comparable] struct {
	Values []Value
	Index  []int
	places map[Value]int
}

func (d *dictionary[Value]) add(value Value) {
	place, known := d.places[value]
	if !known {
		if d.places == nil {
			d.places = map[Value]int{}
		}
		place = len(d.Values)
		d.places[value], d.Values = place, append(d.Values, value)
	}
	d.Index = append(d.Index, place)
}

// test asks about each distinct value once, and returns the answers by row.
func (d *dictionary[Value]) test(passes func(Value) bool) func(row int) bool {
	passed := make([]bool, len(d.Values))
	for place, value := range d.Values {
		passed[place] = passes(value)
	}
	return func(row int) bool { return passed[d.Index[row]] }
}

// upTo returns the positions from first up to end.
func upTo(first, end int) []int {
	positions := make([]int, end-first)
	for i := range positions {
		positions[i] = first + i
	}
	return positions
}

// sumsByKind adds up the actions at some positions.
func (c *columns) sumsByKind(positions []int) iter.Seq2[kind, sum] {
	return func(yield func(kind, sum) bool) {
		sums := make([]sum, len(c.Kinds.Values))
		for _, i := range positions {
			sums[c.Kinds.Index[i]].add(c.Amounts[i])
		}
		for place, s := range sums {
			if s.count > 0 && !yield(c.Kinds.Values[place], s) {
				return
			}
		}
	}
}

// encode returns the rows in which a segment stores the columns.
func (c *columns) encode(segment string) (rows []models.SegmentColumn, err error) {
	for name, column := range c.byName() {
		var data bytes.Buffer
		if plain, ok := column.(*texts); ok {
			data.Write(append(bytes.Join(*plain, []byte{0}), 0))
		} else if err := gob.NewEncoder(&data).Encode(column); err != nil {
			return nil, err
		}
		rows = append(rows, models.SegmentColumn{Segment: segment, Name: name, Data: data.Bytes()})
	}
	return rows, nil
}

// eachLoaded visits the segments that have actions and are not stale, with the named columns filled in.
// It reads small segments together, since a round trip to PostgreSQL takes longer than testing a quiet day's actions.
func (all segments) eachLoaded(view *gorm.DB, names []string, visit func(segment string, cols *columns)) error {
	built := slices.DeleteFunc(slices.Clone(all), func(s models.Segment) bool { return s.Stale || s.Size == 0 })
	for batch := range built.batches() {
		loaded, err := loadColumns(view, batch.firstIDs(), names)
		if err != nil {
			return fmt.Errorf("read the columns of segments (after DELETE FROM segments, workers build them again): %w", err)
		}
		for _, segment := range batch {
			visit(segment.FirstID, loaded[segment.FirstID])
		}
	}
	return nil
}

func loadColumns(view *gorm.DB, segmentIDs, names []string) (map[string]*columns, error) {
	loaded := map[string]*columns{}
	for _, id := range segmentIDs {
		loaded[id] = &columns{}
	}
	var segment, name string
	var data sql.RawBytes
	missing := len(segmentIDs) * len(names)
	stored := view.Raw("SELECT segment, name, data FROM segment_columns WHERE segment IN ? AND name IN ?", segmentIDs, names)
	err := eachRow(stored, []any{&segment, &name, &data}, func() error {
		missing--
		column := loaded[segment].byName()[name]
		if plain, ok := column.(*texts); ok {
			*plain = bytes.Split(bytes.Clone(bytes.TrimSuffix(data, []byte{0})), []byte{0})
			return nil
		}
		return gob.NewDecoder(bytes.NewReader(data)).Decode(column)
	})
	if err == nil && missing > 0 {
		err = fmt.Errorf("%d are missing", missing)
	}
	return loaded, err
}

// readActions fills in the columns that come from a selection of the table actions, except for SearchTexts.
func (c *columns) readActions(actions *gorm.DB) error {
	var k kind
	var id string
	var terms sql.RawBytes
	var amount, decided, finished, wait int64
	actions = actions.Order("id").Select("id, status, tool, agent, currency, terms, amount_minor, finished_at, " +
		"CASE WHEN decided_at > parked_at THEN decided_at - parked_at ELSE 0 END, " + decisionAtSQL + ", " + reviewStateSQL)
	fields := []any{&id, &k.Status, &k.Tool, &k.Agent, &k.Currency, &terms, &amount, &finished, &wait, &decided, &k.Review}
	return eachRow(actions, fields, func() error {
		var matched struct {
			Rules []string `json:"rules"`
		}
		if err := json.Unmarshal(terms, &matched); err != nil {
			return fmt.Errorf("read column terms: %w", err)
		}
		k.Rules = listOf(matched.Rules)
		c.Kinds.add(k)
		c.IDs, c.Amounts, c.Waits = append(c.IDs, []byte(id)), append(c.Amounts, amount), append(c.Waits, wait)
		c.Submitted = append(c.Submitted, int64(models.InstantOfID(id)))
		c.Decided, c.Finished = append(c.Decided, decided), append(c.Finished, finished)
		return nil
	})
}

// read fills in the columns from a selection of the table votes.
func (v *voteColumns) read(votes *gorm.DB, positionOf func(actionID string) int) error {
	var b ballot
	var actionID string
	var asked, cast int64
	var editors, email *string
	// An edit makes a revision, so a vote on the first spares the look at its action and its voter.
	votes = votes.Order("action_id").Select(`action_id, person_id, vote, uncounted, asked_at, cast_at,
		CASE WHEN revision > 1 THEN (SELECT editors FROM actions WHERE actions.id = action_id AND edited_revision = votes.revision) END,
		CASE WHEN revision > 1 THEN (SELECT email FROM people WHERE people.id = person_id) END`)
	return eachRow(votes, []any{&actionID, &b.PersonID, &b.Vote, &b.Uncounted, &asked, &cast, &editors, &email}, func() error {
		b.OwnEdit = editors != nil && strings.Contains(*editors, string(canon.Marshal(email)))
		v.Ballots.add(b)
		v.Actions, v.Asked, v.Cast = append(v.Actions, positionOf(actionID)), append(v.Asked, asked), append(v.Cast, cast)
		return nil
	})
}

// eachRow scans each row of a query into fields, and then calls visit.
func eachRow(query *gorm.DB, fields []any, visit func() error) (err error) {
	rows, err := query.Rows()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()

	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
	return rows.Err()
}
