package approvals

import (
	"maps"
	"slices"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/grants"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// documentedMoves is the diagram in docs/lifecycle.md, with the paragraph below it.
var documentedMoves = map[api.Status][]api.Status{
	"submitted": {"pending", "approved", "denied", "cancelled", "failed", "unknown"},
	"pending":   {"pending", "submitted", "approved", "denied", "rejected", "expired", "cancelled", "unknown"},
	"approved":  {"submitted", "pending", "running", "denied", "expired", "cancelled", "stale", "failed", "unknown"},
	"running":   {"submitted", "approved", "succeeded", "failed", "unknown", "denied", "stale"},
	"unknown":   {"succeeded", "failed"},
	"succeeded": {"failed"},
	"failed":    nil, "denied": nil, "rejected": nil, "expired": nil, "cancelled": nil, "stale": nil,
}

// moveTo is a command that asks for one move, whatever the rules say.
type moveTo struct {
	bySystem
	status api.Status
}

func (c moveTo) decide(d *decision) error {
	d.move(c.status, cause{})
	return nil
}

func TestEachStatusHasOnlyItsOwnMoves(t *testing.T) {
	t.Parallel()
	facts := store.Facts{Now: 1, Loaded: store.Needs{Votes: true, Grants: true}}
	for from, legal := range documentedMoves {
		a := &models.Action{Status: from}
		var made []api.Status
		for _, to := range slices.Sorted(maps.Keys(documentedMoves)) {
			change, err := Decide(store.State{Action: a}, facts, moveTo{status: to})
			if err == nil {
				made = append(made, change.Action.Status)
				testenv.Must(t, checkChange(a, change))
			} else {
				testenv.Contains(t, err.Error(), "cannot go from")
				testenv.True(t, change.Action == nil && change.Events == nil)
			}
		}
		testenv.Equal(t, made, slices.Sorted(slices.Values(legal)))
		testenv.Equal(t, made, slices.Sorted(slices.Values(transitions[from])))
		testenv.Equal(t, votes.Cancellable(a), slices.Contains(made, api.StatusCancelled))
		testenv.Equal(t, from.Done(), !slices.Contains(made, api.StatusUnknown))
	}
}

func TestACommandThatGoesByWhatWasNotLoadedChangesNothing(t *testing.T) {
	t.Parallel()
	state := store.State{Action: &models.Action{Status: api.StatusApproved, ParkedAt: 1}}
	for missing, loaded := range map[string]store.Needs{"votes": {Grants: true}, "grants": {Votes: true}} {
		change, err := Decide(state, store.Facts{Loaded: loaded}, moveTo{status: api.StatusSubmitted})
		testenv.True(t, err != nil && change.Action == nil)
		testenv.Contains(t, err.Error(), missing+" were not loaded")
	}
}

// A strict Memory holds every command to this. These change the rows that it does not have.
func TestDecideLeavesRunsGrantsAndReasonsAsTheyAre(t *testing.T) {
	t.Parallel()
	facts := store.Facts{Now: 1, Policy: &policy.Policy{}, Loaded: store.Needs{Votes: true, Grants: true, Run: true}}
	decide := func(a models.Action, command Command) store.Change {
		t.Helper()
		given := []grants.Given{{Grant: models.Grant{ActionID: a.ID}}}
		change, err := decideStrictly(store.State{Action: &a, Run: &models.Run{Steps: 4}, Grants: given}, facts, command)
		testenv.Must(t, err)
		return change
	}
	submission := submit{byCaller: byCaller{auth.Caller{Agent: &models.Agent{}}}, policy: facts.Policy}
	testenv.Equal(t, decide(models.Action{Status: api.StatusSubmitted, Arguments: []byte("{}")}, submission).Run.Steps, 5)
	testenv.Equal(t, decide(models.Action{Status: api.StatusApproved}, moveTo{status: api.StatusPending}).Grants[0].RevokedAt, 1)
	finished := models.Action{Status: api.StatusDenied, Terms: models.Terms{Reasons: []calls.Reason{{Message: "Never."}}}}
	testenv.Equal(t, decide(finished, erase{}).Action.Terms.Reasons[0].Message, "")
}

func TestAnAgentCannotPutItsOwnRequestsFirst(t *testing.T) {
	t.Parallel()
	agent := byCaller{auth.Caller{Agent: &models.Agent{Name: "bot"}}}
	for _, command := range []Command{cancel{agent}, collect{agent}, vote{agent, api.Ballot{}}} {
		testenv.False(t, requestFor("", command).Urgent)
	}
}
