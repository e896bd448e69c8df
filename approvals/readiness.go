package approvals

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Gap is something in the set-up that keeps actions from ever running.
type Gap struct{ Problem, Remedy string }

// Readiness is the policy in force, held against the people, agents and workers.
type Readiness struct {
	// Outline is empty while no policy can be trusted.
	policy.Outline
	Gaps []Gap
}

// Readiness finds what is missing. It answers under a tampered policy too, when an admin needs it most.
func (s *Service) Readiness(ctx context.Context, by auth.Caller) (Readiness, error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return Readiness{}, err
	}
	inForce, err := s.Policy(ctx)
	if errors.Is(err, ErrPolicyTampered) {
		return Readiness{Gaps: []Gap{{
			"The stored policy was not published by Twokey, so all work has stopped.",
			"Find out who wrote to the database, then reload the server to publish the file again.",
		}}}, nil
	}
	var agents []*models.Agent
	workers, workersErr := s.liveWorkers(ctx)
	failing, channelsErr := s.channelGaps(ctx)
	restored, restoreErr := s.restoreGaps(ctx)
	ofPolicy, ofServers, serversErr := s.serverGaps(ctx)
	reviewers, reviewersErr := activeReviewers(s.db.Read(ctx))
	err = errors.Join(err, workersErr, channelsErr, restoreErr, serversErr, reviewersErr,
		s.db.Read(ctx).Where("revoked_at = 0").Order("name").Find(&agents).Error)
	if err != nil {
		return Readiness{}, err
	}
	gaps := slices.Concat(restored, ofPolicy, ofServers, gapsOf(inForce, reviewers, agents), workers.gaps(inForce), failing)
	return Readiness{Outline: inForce.Outline(), Gaps: gaps}, nil
}

func activeReviewers(db *gorm.DB) ([]*models.Person, error) {
	var people []*models.Person
	err := db.Order("email").Find(&people).Error
	return slices.DeleteFunc(people, func(p *models.Person) bool { return !p.Has(models.RoleReviewer) }), err
}

func gapsOf(inForce *policy.Policy, reviewers []*models.Person, agents []*models.Agent) (gaps []Gap) {
	if inForce.Version == "" {
		gaps = append(gaps, Gap{"There is no policy, so every action is denied.", "Write one with twokey init, and reload the server."})
	}
	if len(reviewers) == 0 {
		gaps = append(gaps, Gap{"There is no active reviewer, so nothing can be approved.", "Invite one, or give someone the reviewer role."})
	}
	for _, rule := range inForce.Requirements() {
		gaps = append(gaps, ruleGaps(inForce, rule, reviewers, agents)...)
	}
	for _, agent := range agents {
		if inForce.Version != "" && !inForce.HasProfile(agent.Profile) {
			gaps = append(gaps, Gap{
				fmt.Sprintf("The policy has no profile %s, so every action of the agent %s is denied.", agent.Profile, agent.Name),
				"Add the profile to the policy, give the agent another, or revoke it.",
			})
		}
	}
	return gaps
}

func ruleGaps(inForce *policy.Policy, rule dualcontrol.Rule, reviewers []*models.Person, agents []*models.Agent) (gaps []Gap) {
	without := func(absent func(*models.Person) bool) dualcontrol.Tally {
		var present []dualcontrol.Reviewer
		for _, person := range reviewers {
			if !absent(person) {
				present = append(present, dualcontrol.Reviewer{ID: person.ID, Groups: person.Groups})
			}
		}
		return dualcontrol.Requirement{Rules: []dualcontrol.Rule{rule}}.Tally(present)
	}
	if tally := without(func(*models.Person) bool { return false }); !tally.Met {
		return []Gap{{fmt.Sprintf("No set of active people can meet the rule %s.", rule.Name), shortfall(tally)}}
	}
	if !without(func(p *models.Person) bool { return !p.Joined() }).Met {
		gaps = append(gaps, Gap{
			fmt.Sprintf("The rule %s depends on someone who cannot sign in yet.", rule.Name),
			"Have the invited reviewers open their links and choose a password, or use single sign-on.",
		})
	}
	for _, agent := range agents {
		if agent.Owner == "" || !inForce.BarsOwner(rule.Name, agent.Profile) {
			continue
		}
		if tally := without(func(p *models.Person) bool { return p.KnownAs(agent.Owner) }); !tally.Met {
			gaps = append(gaps, Gap{
				fmt.Sprintf("The rule %s cannot be met for the agent %s, since its owner %s may not approve.", rule.Name, agent.Name, agent.Owner),
				shortfall(tally),
			})
		}
	}
	return gaps
}

// shortfall says who would fill the open seats of a tally's one rule.
func shortfall(tally dualcontrol.Tally) string {
	seats := tally.Rules[0].Seats
	var wanted []string
	for i, seat := range seats {
		open := len(seats) - len(slices.DeleteFunc(slices.Clone(seats), func(other dualcontrol.Seat) bool { return other == seat }))
		if seat.Taken || slices.Index(seats, seat) != i {
			continue
		}
		people, group := "reviewers", seat.Group
		if open == 1 {
			people = "reviewer"
		}
		switch {
		case group == dualcontrol.AnyReviewer:
			group = "any group"
		case tally.Missing == 1:
			// Someone who is in two groups can change seats, so either may do.
			group = strings.Join(slices.DeleteFunc(slices.Clone(tally.Wanted), func(g string) bool { return g == dualcontrol.AnyReviewer }), " or ")
		}
		wanted = append(wanted, fmt.Sprintf("%d more %s in %s", open, people, group))
	}
	advice := "It needs " + strings.Join(wanted, " and ") + "."
	if len(seats) > 1 {
		advice += " Each seat takes a different person."
	}
	return advice
}
