package dualcontrol_test

import (
	"testing"
	"time"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/testenv"
)

// inOrder makes each seat of the first so many rules a step.
func inOrder(requirement dualcontrol.Requirement, rules int) dualcontrol.Requirement {
	for i := range rules {
		for seat := range requirement.Rules[i].Seats {
			requirement.Rules[i].Steps = append(requirement.Rules[i].Steps, seat+1)
		}
	}
	return requirement
}

func TestWhoseTurnItIs(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		requirement dualcontrol.Requirement
		approvers   people
		wanted      []string
	}{
		"the first step":                         {inOrder(needs("support finance"), 1), nil, []string{"support"}},
		"the next step":                          {inOrder(needs("support finance"), 1), people{sam}, []string{"finance"}},
		"a step whose voter can move on":         {inOrder(needs("support finance"), 1), people{bo}, []string{"support", "finance"}},
		"back to a step that has lost a voter":   {inOrder(needs("support finance legal"), 1), people{fay}, []string{"support"}},
		"another rule is no way round":           {inOrder(needs("support finance", "finance"), 1), nil, []string{"support"}},
		"another rule's own group need not wait": {inOrder(needs("support finance", "legal"), 1), nil, []string{"support", "legal"}},
		"two orders that agree":                  {inOrder(needs("finance legal", "support finance"), 2), nil, []string{"support"}},
		"two that do not":                        {inOrder(needs("finance support", "support finance"), 2), nil, []string{"finance"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Equal(t, c.requirement.Tally(c.approvers).Wanted, c.wanted)
		})
	}
	testenv.ErrorIs(t, inOrder(needs("support finance", "*"), 1).CheckApproval(nil, fay), dualcontrol.ErrNotTheirTurn)
}

func TestAnApprovalFromBeforeAnEscalationNeverTakesItsSeat(t *testing.T) {
	t.Parallel()
	requirement := needs("legal", "support")
	requirement.Rules[0].Escalation = dualcontrol.Escalation{AfterMillis: time.Hour.Milliseconds(), To: "support"}
	requirement = requirement.At(2 * time.Hour)
	late := sue
	late.Waited = time.Hour
	testenv.False(t, requirement.Tally(people{sam}).Met)
	testenv.True(t, requirement.Tally(people{sam, late}).Met)
}
