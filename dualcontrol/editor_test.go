package dualcontrol_test

import (
	"testing"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAnEditorIsSecondedByAnyoneEligible(t *testing.T) {
	t.Parallel()
	requirement := dualcontrol.Requirement{Rules: []dualcontrol.Rule{{Seats: []string{"finance"}}}}
	editor := dualcontrol.Reviewer{ID: "editor", Groups: []string{"finance"}, Editor: true}
	colleague := dualcontrol.Reviewer{ID: "colleague", Groups: []string{"finance"}}
	alone := []dualcontrol.Reviewer{editor}

	tally := requirement.Tally([]dualcontrol.Reviewer{editor, editor})
	testenv.Equal(t, []bool{tally.Met, tally.NeedsSecond, tally.Missing == 1}, []bool{false, true, true})
	testenv.Equal(t, tally.Wanted, []string{"finance"})
	testenv.Must(t, requirement.CheckApproval(alone, colleague))
	testenv.ErrorIs(t, requirement.CheckApproval(alone, dualcontrol.Reviewer{ID: "outsider"}), dualcontrol.ErrNotEligible)
	testenv.True(t, requirement.Tally([]dualcontrol.Reviewer{editor, colleague}).Met)
	testenv.True(t, requirement.Tally([]dualcontrol.Reviewer{colleague}).Met)

	requirement.EditorAlone = true
	testenv.True(t, requirement.Tally(alone).Met)
}
