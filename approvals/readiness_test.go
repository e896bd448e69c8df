package approvals_test

import (
	"testing"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestReadinessSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, dbtest.SQLite(t))
	warns := func(want ...string) {
		t.Helper()
		readiness, err := w.Readiness(w.ctx, w.admin)
		testenv.Must(t, err)
		if len(readiness.Problems) != len(want) {
			t.Fatalf("got the gaps %q, want %q", readiness.Problems, want)
		}
		for i, gap := range readiness.Problems {
			testenv.Contains(t, gap.Cause+" "+gap.Remedy, want[i])
		}
	}
	disable := func(people ...auth.Caller) {
		for _, person := range people {
			_, err := w.directory.Disable(w.ctx, w.admin, person.Name())
			testenv.Must(t, err)
		}
	}
	warns("There is no policy")
	w.publish(usualRules)
	warns("large depends on someone who cannot sign in yet")
	dbtest.Exec(t, w.db, "UPDATE people SET password_hash = 'chosen'")
	warns()

	w.addAgent(auth.NewAgent{Name: "stray", Profile: "gone"})
	warns("no profile gone, so every action of the agent stray is denied")
	testenv.Must(t, w.directory.RevokeAgent(w.ctx, w.admin, "stray"))

	disable(w.sam, w.sue, w.fay)
	warns("for the agent bot, since its owner olga@example.com may not approve. It needs 1 more reviewer in support or finance.")
	disable(w.olga) // Bo is in both groups, but is one person.
	warns("No set of active people can meet the rule large. It needs 1 more reviewer in support or finance.")
	disable(w.bo, w.rex)
	w.publish(usualRules + askTwo)
	warns("no active reviewer", "1 more reviewer in support and 1 more reviewer in finance.", "2 more reviewers in any group.")
	testenv.Must(t, w.directory.SetAccess(w.ctx, w.admin, w.auditor.Name(), []models.Role{models.RoleReviewer}, []string{"finance"}))
	warns("large. It needs 1 more reviewer in support.", "two. It needs 1 more reviewer in any group.")

	dbtest.Exec(t, w.db, "UPDATE publications SET seal = 'forged'")
	warns("not published by Twokey")
	w.pause(models.PauseEverything, "")
}
