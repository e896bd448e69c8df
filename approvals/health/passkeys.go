package health

import (
	"fmt"
	"slices"

	"gorm.io/gorm"

	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// passkeyProblems names the rules that demand a passkey, and that the reviewers who have one cannot meet.
func passkeyProblems(db *gorm.DB, inForce *policy.Policy, reviewers []*models.Person) (problems []fleet.Problem, err error) {
	var holders []string
	if err := db.Model(&models.Passkey{}).Where("removed_at = 0").Pluck("person_id", &holders).Error; err != nil {
		return nil, err
	}
	var signers []dualcontrol.Reviewer
	for _, person := range reviewers {
		if slices.Contains(holders, person.ID) {
			signers = append(signers, dualcontrol.Reviewer{ID: person.ID, Groups: person.Groups, Addresses: person.Addresses()})
		}
	}
	for _, rule := range inForce.Requirements() {
		if inForce.NeedsPasskey(rule.Name) && !(dualcontrol.Requirement{Rules: []dualcontrol.Rule{rule}}).Tally(signers).Met {
			problems = append(problems, fleet.Problem{
				Cause:  fmt.Sprintf("The rule %s needs passkeys, and too few of its reviewers have one.", rule.Name),
				Remedy: "Have them add one under Account. That needs an https address with a host name, or localhost, in TWOKEY_BASE_URL.",
			})
		}
	}
	return problems, nil
}
