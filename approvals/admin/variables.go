package admin

import (
	"slices"
	"strings"

	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// SetEnvironment is for a server that has its worker inside, and so knows what a ${NAME} would be. Call it before the service is shared.
func (s *Service) SetEnvironment(lookUp func(name string) (string, bool)) { s.environment = lookUp }

// VariableWarnings names each ${NAME} of a candidate that is unset, or may be. Separate workers report only on those of the policy in force.
func (s *Service) VariableWarnings(tx *models.Tx, candidate *policy.Policy) (warnings []string, err error) {
	warn := func(before, after string, isSet func(name string) bool) {
		if names := slices.DeleteFunc(slices.Clone(candidate.Secrets), isSet); len(names) > 0 {
			warnings = append(warnings, before+strings.Join(names, ", ")+after)
		}
	}
	if s.environment != nil {
		warn("The server lacks ", ", which the policy uses. Set each in its environment, and restart it.", func(name string) bool {
			value, _ := s.environment(name)
			return value != ""
		})
		return warnings, nil
	}
	now, err := tx.Now()
	if err != nil {
		return nil, err
	}
	workers, err := fleet.LiveAt(tx.DB, now)
	for _, problem := range workers.SecretProblems(candidate) {
		warnings = append(warnings, problem.Cause)
	}
	var reported []string
	if inForce, err := s.store.PolicyIn(tx.DB); err == nil { // A proposal is how a policy that cannot be loaded is mended.
		reported = inForce.Secrets
	}
	warn("The policy newly uses ", ". Check that every worker has each, since Twokey cannot tell until it is published.", func(name string) bool {
		_, found := slices.BinarySearch(reported, name)
		return found
	})
	return warnings, err
}
