package dualcontrol_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/dualcontrol"
)

var seatGroups = []string{dualcontrol.AnyReviewer, "a", "b", "c"}

func drawRequirement(t *rapid.T) dualcontrol.Requirement {
	requirement := dualcontrol.Requirement{SelfApproval: rapid.Bool().Draw(t, "self approval")}
	for _, seats := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(seatGroups), 1, 4), 1, 3).Draw(t, "seats") {
		requirement.Rules = append(requirement.Rules, dualcontrol.Rule{Seats: seats})
	}
	return requirement
}

func drawPeople(t *rapid.T, mostGroups int) people {
	drawn := make(people, rapid.IntRange(1, 5).Draw(t, "people"))
	for i := range drawn {
		drawn[i] = dualcontrol.Reviewer{
			ID:        fmt.Sprint("person ", i),
			Groups:    rapid.SliceOfN(rapid.SampledFrom(seatGroups[1:]), 0, mostGroups).Draw(t, "groups"),
			Requester: rapid.IntRange(0, 5).Draw(t, "requester") == 5,
		}
	}
	return drawn
}

func maySit(r dualcontrol.Requirement, person dualcontrol.Reviewer, group string) bool {
	return (!person.Requester || r.SelfApproval) && (group == dualcontrol.AnyReviewer || slices.Contains(person.Groups, group))
}

// mostSeated tries every way to seat the people.
func mostSeated(r dualcontrol.Requirement, seats []string, standing people) int {
	if len(seats) == 0 {
		return 0
	}
	most := mostSeated(r, seats[1:], standing)
	for i, person := range standing {
		if maySit(r, person, seats[0]) {
			most = max(most, 1+mostSeated(r, seats[1:], slices.Concat(standing[:i], standing[i+1:])))
		}
	}
	return most
}

func openSeats(r dualcontrol.Requirement, approvers people) int {
	open := 0
	for _, rule := range r.Rules {
		open += len(rule.Seats) - mostSeated(r, rule.Seats, approvers)
	}
	return open
}

func improves(r dualcontrol.Requirement, approvers people, newcomer dualcontrol.Reviewer) bool {
	return openSeats(r, append(slices.Clone(approvers), newcomer)) < openSeats(r, approvers)
}

// canFinish reports whether so many more people, each in one of the groups, can meet the requirement.
func canFinish(r dualcontrol.Requirement, approvers people, more int, groups []string) bool {
	if more == 0 {
		return openSeats(r, approvers) == 0
	}
	for i, group := range groups {
		if canFinish(r, append(slices.Clone(approvers), dualcontrol.Reviewer{Groups: []string{group}}), more-1, groups[i:]) {
			return true
		}
	}
	return false
}

func TestTallyAgreesWithBruteForce(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, approvers := drawRequirement(t), drawPeople(t, 3)
		tally := r.Tally(approvers)
		if met := openSeats(r, approvers) == 0; tally.Met != met || (tally.Missing == 0) != met {
			t.Fatalf("met is %v, but the tally is %+v", met, tally)
		}
		wanted := slices.DeleteFunc(r.Groups(), func(group string) bool {
			return !improves(r, approvers, dualcontrol.Reviewer{Groups: []string{group}})
		})
		if !slices.Equal(tally.Wanted, wanted) {
			t.Fatalf("wanted %q, not %q", wanted, tally.Wanted)
		}
		for i, assignment := range tally.Rules {
			standing := slices.Clone(approvers)
			for _, seat := range assignment.Seats {
				if !seat.Taken {
					continue
				}
				at := slices.IndexFunc(standing, func(person dualcontrol.Reviewer) bool { return person.ID == seat.Holder })
				if at < 0 || !maySit(r, standing[at], seat.Group) {
					t.Fatalf("%s sits twice or in a wrong seat: %+v", seat.Holder, assignment)
				}
				standing = slices.Delete(standing, at, at+1)
			}
			if most := mostSeated(r, r.Rules[i].Seats, approvers); len(approvers)-len(standing) != most {
				t.Fatalf("%d can be seated: %+v", most, assignment)
			}
		}
	})
}

func TestApprovalIsRefusedOnlyIfItImprovesNoRule(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, drawn := drawRequirement(t), drawPeople(t, 3)
		if err := r.CheckApproval(drawn[1:], drawn[0]); (err == nil) != improves(r, drawn[1:], drawn[0]) {
			t.Fatalf("brute force disagrees with the answer %v", err)
		}
	})
}

func TestTheOrderOfVotesNeverDecides(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, voters := drawRequirement(t), drawPeople(t, 3)
		var accepted people
		for _, voter := range rapid.Permutation(voters).Draw(t, "order") {
			if r.CheckApproval(accepted, voter) == nil {
				accepted = append(accepted, voter)
			}
		}
		if got, want := r.Tally(accepted), r.Tally(voters); got.Met != want.Met || openSeats(r, accepted) != openSeats(r, voters) {
			t.Fatalf("voting in turn gives %+v, and all at once %+v", got, want)
		}
	})
}

func TestMissingApprovalsAlwaysSuffice(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, approvers := drawRequirement(t), drawPeople(t, 3)
		if missing := r.Tally(approvers).Missing; !canFinish(r, approvers, missing, seatGroups) {
			t.Fatalf("%d more are not enough", missing)
		}
	})
}

func TestMissingIsTheFewestWhenNoOneIsInTwoGroups(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, approvers := drawRequirement(t), drawPeople(t, 1)
		if missing := r.Tally(approvers).Missing; missing > 0 && canFinish(r, approvers, missing-1, seatGroups) {
			t.Fatalf("fewer than %d would do", missing)
		}
	})
}

func TestAtLeastIsMetExactlyWhenBothRequirementsAre(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, floor, approvers := drawRequirement(t), drawRequirement(t), drawPeople(t, 3)
		joined := r.AtLeast(floor)
		r.SelfApproval = r.SelfApproval && floor.SelfApproval
		floor.SelfApproval = r.SelfApproval
		if want := openSeats(r, approvers)+openSeats(floor, approvers) == 0; joined.Tally(approvers).Met != want {
			t.Fatalf("brute force says %v of %+v", want, joined)
		}
		if again := r.AtLeast(joined); len(again.Rules) > len(joined.Rules) {
			t.Fatalf("checking again makes %+v grow to %+v", joined, again)
		}
	})
}
