package reports

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/internal/auth"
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
	for _, viewers := range all.stale().runs(rowsOf(view, "viewers", "viewers.action_id")) {
		more, err := readNames(viewers.Where("audience IN ?", audiences))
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

// readNames returns the names on the actions of a selection of the table viewers, some of them more than once.
func readNames(viewers *gorm.DB) (names []models.SegmentName, err error) {
	viewers = viewers.Session(&gorm.Session{})
	var audience, tool, agent, voter string
	add := func(field, name string) {
		names = append(names, models.SegmentName{Audience: audience, Field: field, Name: name})
	}
	// As subqueries, these are looked up for each viewer. Either database might read a joined table whole.
	ofActions := viewers.Select(`DISTINCT audience,
		(SELECT tool FROM actions WHERE id = viewers.action_id), (SELECT agent FROM actions WHERE id = viewers.action_id)`)
	err = eachRow(ofActions, []any{&audience, &tool, &agent}, func() error {
		add(toolField, tool)
		add(agentField, agent)
		return nil
	})
	if err != nil {
		return nil, err
	}
	ofVotes := viewers.Joins("CROSS JOIN votes").Where("votes.action_id = viewers.action_id").Select("DISTINCT audience, person_id")
	err = eachRow(ofVotes, []any{&audience, &voter}, func() error {
		add(voterField, voter)
		return nil
	})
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
