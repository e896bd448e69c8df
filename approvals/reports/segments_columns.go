package reports

import (
	"bytes"
	"database/sql"
	"encoding/gob"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
)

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
