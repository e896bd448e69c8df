package grants

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Micros is how many units of a stored cost make one.
const Micros = 1e6

// Unspent lists the statuses in which an action has had no effect, and never will.
var Unspent = []api.Status{api.StatusDenied, api.StatusRejected, api.StatusExpired, api.StatusCancelled, api.StatusStale}

// SpentBudget returns why the run can afford no step of that number at that time, whatever its tool, or nil.
func SpentBudget(run *models.Run, most policy.RunLimits, step int64, at models.Instant) *calls.Refusal {
	switch {
	case most.Steps != nil && step > *most.Steps:
		return Exhausted("steps", *most.Steps)
	case most.Tokens != nil && run.Tokens >= *most.Tokens:
		return Exhausted("tokens", *most.Tokens)
	case most.Cost != nil && float64(run.CostMicros) >= math.Round(*most.Cost*Micros):
		return Exhausted("cost", *most.Cost)
	case most.Seconds != nil && at.Sub(run.CreatedAt).Seconds() >= float64(*most.Seconds):
		return Exhausted("time", time.Duration(*most.Seconds)*time.Second)
	}
	return nil
}

// Exhausted is the refusal for a run that has reached the named limit.
func Exhausted[Limit int64 | float64 | time.Duration](name string, limit Limit) *calls.Refusal {
	return &calls.Refusal{Code: api.CodeBudgetExhausted, Reason: fmt.Sprintf("The run has used up its budget for %s, which is %v.", name, limit)}
}

// Used returns what a run has used of each budget.
func Used(run *models.Run, totals []models.RunTotal, now models.Instant) api.Budget {
	used := api.Budget{
		Steps: &run.Steps, Tokens: &run.Tokens, Cost: new(float64(run.CostMicros) / Micros), Calls: map[string]int64{},
		Seconds: new(int64(cmp.Or(run.StoppedAt, now).Sub(run.CreatedAt).Seconds())), Approvals: new(int64(0)),
	}
	for _, total := range totals {
		*used.Approvals += total.Parked
		if total.Calls > 0 {
			used.Calls[total.Tool] = total.Calls
		}
	}
	return used
}
