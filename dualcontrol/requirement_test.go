package dualcontrol_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/testenv"
)

// needs builds one rule from each list of groups. A * is a seat for any reviewer.
func needs(rules ...string) dualcontrol.Requirement {
	var requirement dualcontrol.Requirement
	for _, text := range rules {
		rule := dualcontrol.Rule{Name: text}
		for group := range strings.FieldsSeq(text) {
			rule.Seats = append(rule.Seats, strings.TrimPrefix(group, "*"))
		}
		requirement.Rules = append(requirement.Rules, rule)
	}
	return requirement
}

func withSelfApproval(requirement dualcontrol.Requirement) dualcontrol.Requirement {
	requirement.SelfApproval = true
	return requirement
}

type people = []dualcontrol.Reviewer

var (
	sam       = dualcontrol.Reviewer{ID: "sam", Groups: []string{"support"}}
	sue       = dualcontrol.Reviewer{ID: "sue", Groups: []string{"support"}}
	fay       = dualcontrol.Reviewer{ID: "fay", Groups: []string{"finance"}}
	bo        = dualcontrol.Reviewer{ID: "bo", Groups: []string{"support", "finance", "legal"}}
	ned       = dualcontrol.Reviewer{ID: "ned"}
	requester = dualcontrol.Reviewer{ID: "rex", Groups: []string{"support"}, Requester: true}
)

func TestTallyCountsDistinctPeopleInSeats(t *testing.T) {
	t.Parallel()
	type count struct {
		Met            bool
		Given, Missing int
	}
	for name, c := range map[string]struct {
		requirement dualcontrol.Requirement
		approvers   people
		want        count
		wanted      []string
	}{
		"the zero requirement is never met": {dualcontrol.Requirement{}, people{sam}, count{}, nil},
		"a rule without seats is never met": {needs(""), people{sam}, count{}, nil},
		"silence does not approve":          {dualcontrol.OneReviewer(), nil, count{false, 0, 1}, []string{""}},
		"anyone is one reviewer":            {dualcontrol.OneReviewer(), people{ned}, count{true, 1, 0}, nil},
		"one person counts once":            {needs("* *"), people{sam, sam}, count{false, 1, 1}, []string{""}},
		"two groups give no second seat":    {needs("support finance"), people{bo}, count{false, 1, 1}, []string{"support", "finance"}},
		"an earlier approver changes seats": {needs("support finance"), people{bo, sam}, count{true, 2, 0}, nil},
		"an outsider does not count":        {needs("support finance"), people{ned, sam}, count{false, 1, 1}, []string{"finance"}},
		"one approval serves two rules":     {needs("support", "*"), people{sam}, count{true, 1, 0}, nil},
		"every rule must be met":            {needs("support", "finance"), people{sam}, count{false, 1, 1}, []string{"finance"}},
		"rules for other groups add up":     {needs("support", "finance"), nil, count{false, 0, 2}, []string{"support", "finance"}},
		"an open seat overlaps a group's":   {needs("support finance", "*"), nil, count{false, 0, 2}, []string{"support", "finance", ""}},
		"a requester does not count":        {needs("support"), people{requester}, count{false, 0, 1}, []string{"support"}},
		"a requester counts where allowed":  {withSelfApproval(needs("support")), people{requester}, count{true, 1, 0}, nil},
		"the order of seats adds no one": {
			needs("support finance", "finance support"), people{bo}, count{false, 1, 1}, []string{"support", "finance"},
		},
		"one more person can finish two rules": {
			needs("support finance", "finance legal"), people{bo}, count{false, 1, 1}, []string{"support", "finance", "legal"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tally := c.requirement.Tally(c.approvers)
			testenv.Equal(t, count{tally.Met, tally.Given, tally.Missing}, c.want)
			testenv.Equal(t, tally.Wanted, c.wanted)
		})
	}
}

func TestGroupSeatsAreFilledBeforeOpenOnes(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, needs("* finance").Tally(people{fay}).Rules, []dualcontrol.Assignment{
		{Rule: "* finance", Seats: []dualcontrol.Seat{{}, {Group: "finance", Taken: true, Holder: "fay"}}},
	})
}

func TestCheckApprovalSaysWhyItRefuses(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		requirement dualcontrol.Requirement
		approvers   people
		reviewer    dualcontrol.Reviewer
		want        error
	}{
		"an open seat":                {needs("support finance"), people{sam}, fay, nil},
		"a seat that can be vacated":  {needs("support finance"), people{bo}, sam, nil},
		"a seat in another rule":      {needs("support", "* *"), people{sam}, sue, nil},
		"no group with a seat":        {needs("support finance"), nil, ned, dualcontrol.ErrNotEligible},
		"the group's seats are taken": {needs("support finance"), people{sam}, sue, dualcontrol.ErrNoOpenSeat},
		"a second approval":           {needs("support finance"), people{bo}, bo, dualcontrol.ErrAlreadyApproved},
		"a requester":                 {needs("support"), nil, requester, dualcontrol.ErrSelfApproval},
		"a requester where allowed":   {withSelfApproval(needs("support")), nil, requester, nil},
		"a requester in no group":     {withSelfApproval(needs("finance")), nil, requester, dualcontrol.ErrNotEligible},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if err := c.requirement.CheckApproval(c.approvers, c.reviewer); !errors.Is(err, c.want) {
				t.Fatalf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestAnyoneWhoFitsASeatMayReject(t *testing.T) {
	t.Parallel()
	requirement := needs("support finance")
	testenv.True(t, requirement.Eligible(sue))
	testenv.True(t, requirement.Eligible(requester))
	testenv.False(t, requirement.Eligible(ned))
}
