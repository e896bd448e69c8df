package reports

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// MaxNames is the length past which a list of tools or agents may be incomplete. An agent can make up tools without end.
const MaxNames = 1000

// HistoryNames is what a filter can choose from: the names on all the actions that a caller may see, in order.
type HistoryNames struct {
	Tools, Agents []string
	// Reviewers have only an id, a name and an address.
	Reviewers []models.Person
	// known holds everyone whom the caller may know of.
	known []models.Person
}

// The fields whose names a segment stores for each audience.
const (
	toolField  = "tool"
	agentField = "agent"
	voterField = "voter"
)

func namesSeenBy(view *gorm.DB, all segments, caller auth.Caller) (HistoryNames, error) {
	if selection.SeesEverything(caller) {
		return allNames(view)
	}
	audiences := audiencesOf(caller)
	if len(audiences) == 0 {
		return HistoryNames{}, nil
	}
	// What a stale segment lists is still so, since only erasure takes an audience away, and that deletes the list.
	var seen []models.SegmentName
	if err := view.Distinct("field", "name").Where("audience IN ?", audiences).Find(&seen).Error; err != nil {
		return HistoryNames{}, err
	}
	for _, segment := range all.stale() {
		more, err := readNames(view.Where("audience IN ?", audiences), segment)
		if err != nil {
			return HistoryNames{}, err
		}
		seen = append(seen, more...)
	}
	byField := map[string][]string{voterField: {caller.Person.ID}}
	for _, row := range seen {
		byField[row.Field] = append(byField[row.Field], row.Name)
	}
	names := HistoryNames{Tools: lists.Union(byField[toolField], nil), Agents: lists.Union(byField[agentField], nil)}
	err := view.Select("id", "email", "name").Where("id IN ?", lists.Union(byField[voterField], nil)).Order("email").Find(&names.known).Error
	names.Reviewers = names.known
	return names, err
}

// readNames returns the names on a segment's actions, some of them more than once. db may hold a condition on the audience.
func readNames(db *gorm.DB, segment models.Segment) (names []models.SegmentName, err error) {
	viewers := rowsOf(db, "viewers", "viewers.action_id", segment.FirstID, segment.EndID).Session(&gorm.Session{})
	// PostgreSQL needs the range on both sides, or it may read the other table whole. To SQLite, CROSS says which comes first.
	joined := func(table, id string) *gorm.DB {
		return viewers.Joins("CROSS JOIN "+table).Where(id+" = viewers.action_id AND "+id+" >= ? AND "+id+" < ?", segment.FirstID, segment.EndID)
	}
	var audience, tool, agent, voter string
	add := func(field, name string) {
		names = append(names, models.SegmentName{Segment: segment.FirstID, Audience: audience, Field: field, Name: name})
	}
	err = errors.Join(
		eachRow(joined("actions", "actions.id").Select("DISTINCT audience, tool, agent"), []any{&audience, &tool, &agent}, func() error {
			add(toolField, tool)
			add(agentField, agent)
			return nil
		}),
		eachRow(joined("votes", "votes.action_id").Select("DISTINCT audience, person_id"), []any{&audience, &voter}, func() error {
			add(voterField, voter)
			return nil
		}),
	)
	return names, err
}

func allNames(view *gorm.DB) (names HistoryNames, err error) {
	var voters []string
	err = errors.Join(
		distinctValues(view, "actions", "tool", MaxNames+1).Scan(&names.Tools).Error,
		distinctValues(view, "actions", "agent", MaxNames+1).Scan(&names.Agents).Error,
		distinctValues(view, "votes", "person_id", math.MaxInt32).Scan(&voters).Error,
		view.Select("id", "email", "name", "roles").Order("email").Find(&names.known).Error,
	)
	for _, person := range names.known {
		if slices.Contains(person.Roles, models.RoleReviewer) || slices.Contains(voters, person.ID) {
			names.Reviewers = append(names.Reviewers, person)
		}
	}
	slices.Sort(names.Tools)
	slices.Sort(names.Agents)
	return names, err
}

// distinctValues skips through a column's index from one value to the next, which neither database does by itself.
func distinctValues(view *gorm.DB, table, column string, limit int) *gorm.DB {
	return view.Raw(fmt.Sprintf(`WITH RECURSIVE names(name) AS (
			SELECT MIN(%[2]s) FROM %[1]s
			UNION ALL SELECT (SELECT MIN(%[2]s) FROM %[1]s WHERE %[2]s > name) FROM names WHERE name IS NOT NULL
		) SELECT name FROM names WHERE name <> '' LIMIT ?`, table, column), limit)
}
