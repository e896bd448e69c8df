package dualcontrol_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/dualcontrol"
)

var (
	seatGroups = []string{dualcontrol.AnyReviewer, "a", "b", "c"}
	// namedSeats are those of the first two people who are drawn.
	namedSeats = []string{"0@example.com", "1@example.com"}
	waits      = rapid.SampledFrom([]time.Duration{0, time.Hour, 2 * time.Hour})
)

// drawPlain draws rules that have only groups, all open at once.
func drawPlain(t *rapid.T) dualcontrol.Requirement {
	requirement := dualcontrol.Requirement{SelfApproval: rapid.Bool().Draw(t, "self approval")}
	for _, seats := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(seatGroups), 1, 4), 1, 3).Draw(t, "seats") {
		requirement.Rules = append(requirement.Rules, dualcontrol.Rule{Seats: seats})
	}
	return requirement
}

// drawUnordered adds named people and escalations.
func drawUnordered(t *rapid.T) dualcontrol.Requirement {
	requirement := drawPlain(t).At(waits.Draw(t, "waited"))
	for i := range requirement.Rules {
		rule := &requirement.Rules[i]
		for _, address := range namedSeats {
			if seat := rapid.IntRange(-8, len(rule.Seats)-1).Draw(t, "named seat"); seat >= 0 {
				rule.Seats[seat] = address
			}
		}
		if after := waits.Draw(t, "escalates after"); after != 0 {
			rule.Escalation = dualcontrol.Escalation{AfterMillis: after.Milliseconds(), To: rapid.SampledFrom([]string{"c", "d"}).Draw(t, "to")}
		}
	}
	return requirement
}

// drawRequirement adds order.
func drawRequirement(t *rapid.T) dualcontrol.Requirement {
	requirement := drawUnordered(t)
	for i := range requirement.Rules {
		if rapid.Bool().Draw(t, "in order") {
			putInOrder(t, &requirement.Rules[i])
		}
	}
	return requirement
}

func putInOrder(t *rapid.T, rule *dualcontrol.Rule) {
	rule.Steps = []int{1}
	for seat := range rule.Seats[1:] {
		step := rule.Steps[seat]
		if rule.Seats[seat] != rule.Seats[seat+1] || rapid.Bool().Draw(t, "new step") {
			step++
		}
		rule.Steps = append(rule.Steps, step)
	}
}

func drawPeople(t *rapid.T, mostGroups int) people {
	drawn := make(people, rapid.IntRange(1, 5).Draw(t, "people"))
	for i := range drawn {
		drawn[i] = dualcontrol.Reviewer{
			ID: fmt.Sprint("person ", i), Addresses: []string{fmt.Sprint(i, "@example.com")}, Waited: waits.Draw(t, "voted after"),
			Groups:    rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "d"}), 0, mostGroups).Draw(t, "groups"),
			Requester: rapid.IntRange(0, 5).Draw(t, "requester") == 5,
		}
	}
	return drawn
}

// votingNow returns the people as they would vote at the requirement's time.
func votingNow(r dualcontrol.Requirement, voters people) people {
	voters = slices.Clone(voters)
	for i := range voters {
		voters[i].Waited = r.Waited
	}
	return voters
}

func maySit(r dualcontrol.Requirement, rule dualcontrol.Rule, person dualcontrol.Reviewer, seat string) bool {
	own := seat == dualcontrol.AnyReviewer || slices.Contains(person.Groups, seat) || slices.Contains(person.Addresses, seat)
	standsIn := rule.Escalation.To != "" && slices.Contains(person.Groups, rule.Escalation.To) && person.Waited.Milliseconds() >= rule.Escalation.AfterMillis
	return (!person.Requester || r.SelfApproval) && (own || standsIn)
}

// mostSeated tries every way to put the people in some of a rule's seats.
func mostSeated(r dualcontrol.Requirement, rule dualcontrol.Rule, seats []string, standing people) int {
	if len(seats) == 0 {
		return 0
	}
	most := mostSeated(r, rule, seats[1:], standing)
	for i, person := range standing {
		if maySit(r, rule, person, seats[0]) {
			most = max(most, 1+mostSeated(r, rule, seats[1:], slices.Concat(standing[:i], standing[i+1:])))
		}
	}
	return most
}

func openSeats(r dualcontrol.Requirement, approvers people) int {
	open := 0
	for _, rule := range r.Rules {
		open += len(rule.Seats) - mostSeated(r, rule, rule.Seats, approvers)
	}
	return open
}

func improves(r dualcontrol.Requirement, approvers people, newcomer dualcontrol.Reviewer) bool {
	newcomer.Waited = r.Waited
	return openSeats(r, append(slices.Clone(approvers), newcomer)) < openSeats(r, approvers)
}

// presentStep returns the first step that cannot be filled together with those before it, or 0.
func presentStep(r dualcontrol.Requirement, rule dualcontrol.Rule, approvers people) int {
	for last, step := range rule.Steps {
		if mostSeated(r, rule, rule.Seats[:last+1], approvers) <= last {
			return step
		}
	}
	return 0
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
			hasApproved := slices.ContainsFunc(approvers, func(person dualcontrol.Reviewer) bool {
				return person.Addresses[0] == group && (!person.Requester || r.SelfApproval)
			})
			return hasApproved || !improves(r, approvers, dualcontrol.Reviewer{Groups: []string{group}})
		})
		if r.InOrder() { // Some must wait for their turn.
			wanted = slices.DeleteFunc(wanted, func(group string) bool { return !slices.Contains(tally.Wanted, group) })
		}
		if len(wanted)+len(tally.Wanted) > 0 && !slices.Equal(tally.Wanted, wanted) {
			t.Fatalf("wanted %q, not %q", wanted, tally.Wanted)
		}
		for i, assignment := range tally.Rules {
			if step := presentStep(r, r.Rules[i], approvers); assignment.Step() != step {
				t.Fatalf("it is at step %d: %+v", step, assignment)
			}
			standing := slices.Clone(approvers)
			for _, seat := range assignment.Seats {
				if !seat.Taken {
					continue
				}
				at := slices.IndexFunc(standing, func(person dualcontrol.Reviewer) bool { return person.ID == seat.Holder })
				if at < 0 || !maySit(r, r.Rules[i], standing[at], seat.Group) {
					t.Fatalf("%s sits twice or in a wrong seat: %+v", seat.Holder, assignment)
				}
				standing = slices.Delete(standing, at, at+1)
			}
			if most := mostSeated(r, r.Rules[i], r.Rules[i].Seats, approvers); len(approvers)-len(standing) != most {
				t.Fatalf("%d can be seated: %+v", most, assignment)
			}
		}
	})
}

func TestApprovalIsRefusedOnlyIfItImprovesNoRule(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, drawn := drawUnordered(t), drawPeople(t, 3)
		if err := r.CheckApproval(drawn[1:], drawn[0]); (err == nil) != improves(r, drawn[1:], drawn[0]) {
			t.Fatalf("brute force disagrees with the answer %v", err)
		}
	})
}

func TestARuleInOrderTakesOnlyThoseWhoHelpFromThePresentStepOrAnEarlierOne(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, drawn := drawUnordered(t), drawPeople(t, 3)
		r.Rules = r.Rules[:1]
		putInOrder(t, &r.Rules[0])
		rule, approvers, newcomer := r.Rules[0], drawn[1:], votingNow(r, drawn)[0]
		helps := false
		for i, seat := range rule.Seats {
			others := slices.Concat(rule.Seats[:i], rule.Seats[i+1:])
			helps = helps || (rule.Steps[i] <= presentStep(r, rule, approvers) && maySit(r, rule, newcomer, seat) &&
				1+mostSeated(r, rule, others, approvers) > mostSeated(r, rule, rule.Seats, approvers))
		}
		if err := r.CheckApproval(approvers, newcomer); (err == nil) != helps {
			t.Fatalf("brute force disagrees with the answer %v", err)
		}
	})
}

// Whoever votes first, and whatever groups they are in, people who could meet the rules at once can also meet them in turn.
func TestOrderNeverBlocksARequest(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r := drawRequirement(t)
		voters := drawPeople(t, 3)
		// Several orders are kept for as long as some group could keep them all, so that takes every group to have people to spare.
		if len(slices.DeleteFunc(slices.Clone(r.Rules), func(rule dualcontrol.Rule) bool { return !rule.InOrder() })) > 1 {
			voters = append(voters, dualcontrol.Reviewer{ID: "one more"})
			for i, address := range namedSeats {
				voters[i].ID, voters[i].Addresses, voters[i].Requester = address, []string{address}, false
			}
			for _, group := range slices.Repeat(seatGroups, 12) {
				voters = append(voters, dualcontrol.Reviewer{ID: fmt.Sprint("member ", len(voters)), Groups: []string{group}})
			}
		}
		voters = votingNow(r, voters)
		var accepted people
		for before := -1; len(accepted) > before; {
			before = len(accepted)
			for _, voter := range rapid.Permutation(voters).Draw(t, "order") {
				if r.CheckApproval(accepted, voter) == nil {
					accepted = append(accepted, voter)
				}
			}
		}
		if met := r.Tally(voters).Met; r.Tally(accepted).Met != met {
			t.Fatalf("met is %v for all at once, but in turn only %+v could vote of %+v under %+v", met, accepted, voters, r)
		}
	})
}

func TestTheClockAloneChangesNoCount(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, approvers := drawRequirement(t), drawPeople(t, 3)
		early, late := r.At(0).Tally(approvers), r.At(time.Hour*24).Tally(approvers)
		if early.Met != late.Met || early.Given != late.Given || early.Missing != late.Missing {
			t.Fatalf("%+v became %+v", early, late)
		}
	})
}

func TestTheOrderOfVotesNeverDecides(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r := drawUnordered(t)
		voters := votingNow(r, drawPeople(t, 3))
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
		if missing := r.Tally(approvers).Missing; !canFinish(r, approvers, missing, slices.Concat(seatGroups, namedSeats)) {
			t.Fatalf("%d more are not enough", missing)
		}
	})
}

func TestMissingIsTheFewestWhenNoOneIsInTwoGroups(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r, approvers := drawPlain(t), drawPeople(t, 1)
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
		for _, rule := range slices.Concat(r.Rules, floor.Rules) {
			keepsOrder := func(kept dualcontrol.Rule) bool {
				return slices.Equal(kept.Seats, rule.Seats) && slices.Equal(kept.Steps, rule.Steps)
			}
			if rule.InOrder() && !slices.ContainsFunc(joined.Rules, keepsOrder) {
				t.Fatalf("%+v has lost the order of %+v", joined, rule)
			}
		}
		if again := r.AtLeast(joined); len(again.Rules) > len(joined.Rules) {
			t.Fatalf("checking again makes %+v grow to %+v", joined, again)
		}
	})
}
