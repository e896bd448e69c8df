// Package health finds what in a deployment's set-up keeps actions from running or people from being told.
package health

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Service examines a deployment.
type Service struct {
	store *store.Store
}

// New returns the service of a deployment.
func New(stored *store.Store) *Service {
	return &Service{store: stored}
}

// Readiness is the policy in force, held against the people, agents and workers.
type Readiness struct {
	// Outline and InForce are empty while no policy can be trusted.
	policy.Outline
	InForce  *policy.Policy
	Problems []fleet.Problem
	Workers  fleet.Workers
	// PolicyFiles holds what PolicyProblems returns.
	PolicyFiles []fleet.Problem
}

// Readiness finds what is missing. It answers under a tampered policy too, when an admin needs it most.
func (s *Service) Readiness(ctx context.Context, by auth.Caller) (Readiness, error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return Readiness{}, err
	}
	workers, workersErr := fleet.Live(ctx, s.store)
	ofPolicy, ofServers, serversErr := s.serverProblems(ctx)
	r := Readiness{InForce: &policy.Policy{}, Workers: workers, PolicyFiles: ofPolicy}
	inForce, err := s.store.Policy(ctx)
	if errors.Is(err, store.ErrPolicyTampered) {
		r.Problems = []fleet.Problem{{
			Cause:  "The stored policy was not published by Twokey, so all work has stopped.",
			Remedy: "Find out who wrote to the database, then reload the server to publish the file again.",
		}}
		return r, errors.Join(workersErr, serversErr)
	}
	if err != nil {
		return Readiness{}, err
	}
	db := s.store.DB.Read(ctx)
	failing, channelsErr := channelProblems(db, inForce)
	suspended, restoreErr := auth.AnySuspended(db)
	people, peopleErr := everyone(db)
	reviewers := activeReviewers(people)
	unsignable, passkeysErr := passkeyProblems(db, inForce, reviewers)
	var agents []*models.Agent
	agentsErr := db.Where("revoked_at = 0").Order("name").Find(&agents).Error
	if err := errors.Join(workersErr, serversErr, channelsErr, restoreErr, peopleErr, passkeysErr, agentsErr); err != nil {
		return Readiness{}, err
	}
	if suspended {
		r.Problems = []fleet.Problem{{
			Cause:  "The keys, tokens and sign-ins of the restored backup do not work yet.",
			Remedy: "Run twokey resume, which lists them first.",
		}}
	}
	r.Outline, r.InForce = inForce.Outline(), inForce
	r.Problems = slices.Concat(r.Problems, ofPolicy, ofServers, problemsOf(inForce, reviewers, agents), unsignable,
		unconfirmedProblems(people), workers.Problems(inForce), failing)
	return r, nil
}

func everyone(db *gorm.DB) (people []*models.Person, err error) {
	err = db.Order("email").Find(&people).Error
	return people, err
}

func activeReviewers(people []*models.Person) []*models.Person {
	return slices.DeleteFunc(slices.Clone(people), func(p *models.Person) bool { return !p.Has(models.RoleReviewer) })
}

// unconfirmedProblems names the accounts that may be in an admin's hands.
func unconfirmedProblems(people []*models.Person) []fleet.Problem {
	people = slices.DeleteFunc(slices.Clone(people), func(p *models.Person) bool { return !p.Unconfirmed() })
	if len(people) == 0 {
		return nil
	}
	names := lists.Map(people, func(p *models.Person) string { return p.Email + " (seen by " + p.LinkSeenBy[0] + ")" })
	return []fleet.Problem{{
		Cause:  "No one has confirmed that these links reached their people: " + strings.Join(names, ", ") + ".",
		Remedy: "Each account counts as the admin who saw its link. Have someone else confirm it, or disable it.",
	}}
}

func problemsOf(inForce *policy.Policy, reviewers []*models.Person, agents []*models.Agent) (problems []fleet.Problem) {
	if inForce.Version == "" {
		problems = append(problems, fleet.Problem{Cause: "There is no policy, so every action is denied.", Remedy: "Write one with twokey init, and reload the server."})
	}
	if len(reviewers) == 0 {
		problems = append(problems, fleet.Problem{Cause: "There is no active reviewer, so nothing can be approved.", Remedy: "Invite one, or give someone the reviewer role."})
	}
	for _, rule := range inForce.Requirements() {
		problems = append(problems, ruleProblems(inForce, rule, reviewers, agents)...)
	}
	for _, agent := range agents {
		if inForce.Version != "" && !inForce.HasProfile(agent.Profile) {
			problems = append(problems, fleet.Problem{
				Cause:  fmt.Sprintf("The policy has no profile %s, so every action of the agent %s is denied.", agent.Profile, agent.Name),
				Remedy: "Add the profile to the policy, give the agent another, or revoke it.",
			})
		}
	}
	return problems
}

func ruleProblems(inForce *policy.Policy, rule dualcontrol.Rule, reviewers []*models.Person, agents []*models.Agent) (problems []fleet.Problem) {
	without := func(absent func(*models.Person) bool) dualcontrol.Tally {
		var present []dualcontrol.Reviewer
		for _, person := range reviewers {
			if !absent(person) {
				present = append(present, dualcontrol.Reviewer{ID: person.ID, Groups: person.Groups, Addresses: person.Addresses()})
			}
		}
		// Order makes no difference to whether a rule can be met.
		return dualcontrol.Requirement{Rules: []dualcontrol.Rule{{Seats: rule.Seats}}}.Tally(present)
	}
	unmet := "No set of active people can meet the rule " + rule.Name
	if to := rule.Escalation.To; to != "" {
		unmet += " before it escalates"
		if !slices.ContainsFunc(reviewers, func(p *models.Person) bool { return slices.Contains(p.Groups, to) }) {
			problems = append(problems, fleet.Problem{
				Cause: fmt.Sprintf("The rule %s escalates to %s, which has no active reviewer.", rule.Name, to), Remedy: "Give a reviewer that group.",
			})
		}
	}
	if tally := without(func(*models.Person) bool { return false }); !tally.Met {
		return append(problems, fleet.Problem{Cause: unmet + ".", Remedy: shortfall(tally)})
	}
	if !without(func(p *models.Person) bool { return !p.Joined() }).Met {
		problems = append(problems, fleet.Problem{
			Cause:  fmt.Sprintf("The rule %s depends on someone who cannot sign in yet.", rule.Name),
			Remedy: "Have the invited reviewers open their links and choose a password, or use single sign-on.",
		})
	}
	for _, agent := range agents {
		if agent.Owner == "" || !inForce.BarsOwner(rule.Name, agent.Profile) {
			continue
		}
		if tally := without(func(p *models.Person) bool { return p.KnownAs(agent.Owner) }); !tally.Met {
			problems = append(problems, fleet.Problem{
				Cause:  fmt.Sprintf("The rule %s cannot be met for the agent %s, since its owner %s may not approve.", rule.Name, agent.Name, agent.Owner),
				Remedy: shortfall(tally),
			})
		}
	}
	return problems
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
		case dualcontrol.IsPerson(group):
			wanted = append(wanted, group+" as an active reviewer")
			continue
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

// PolicyProblems says which running servers have a policy file that they did not publish, and why.
func (s *Service) PolicyProblems(ctx context.Context, by auth.Caller) ([]fleet.Problem, error) {
	if err := store.RequirePolicyReader(by); err != nil {
		return nil, err
	}
	problems, _, err := s.serverProblems(ctx)
	return problems, err
}

// serverProblems returns what the running servers report of their policy files, and of all else.
func (s *Service) serverProblems(ctx context.Context) (ofPolicy, others []fleet.Problem, err error) {
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, nil, err
	}
	var servers []models.Server
	var inForce models.Publication
	err = s.store.DB.Snapshot(ctx, func(view *gorm.DB) (err error) {
		if inForce, err = store.LastPublication(view); err != nil {
			return err
		}
		return view.Where("seen_at > ?", now.Add(-fleet.HeartbeatLife)).Order("name, id").Find(&servers).Error
	})
	for _, server := range servers {
		if server.HeldBack != "" && server.HeldBack != inForce.Version {
			ofPolicy = append(ofPolicy, fleet.Problem{
				Cause:  fmt.Sprintf("The server on %s started with an earlier policy, and did not publish it.", server.Name),
				Remedy: "Give it the file that is in force, and send it SIGHUP. To go back to its policy instead, send SIGHUP alone.",
			})
		}
		if server.PolicyFault != "" {
			ofPolicy = append(ofPolicy, fleet.Problem{
				Cause:  fmt.Sprintf("The server on %s refused its policy file: %s", server.Name, server.PolicyFault),
				Remedy: "Nothing in that file is in force. Mend it, check it with twokey policy check, and send the server SIGHUP.",
			})
		}
		if server.CertificateFault != "" {
			others = append(others, fleet.Problem{
				Cause:  fmt.Sprintf("The server on %s refused its new certificate, and uses the last one: %s.", server.Name, server.CertificateFault),
				Remedy: "Mend the files, and send the server SIGHUP.",
			})
		}
		if server.StorageFault != "" {
			others = append(others, fleet.Problem{
				Cause:  fmt.Sprintf("The server on %s cannot store what it is sent: %s.", server.Name, server.StorageFault),
				Remedy: "Make room on the database's disk, and see that the database takes writes.",
			})
		}
	}
	// A server that was killed and started again has two rows for a while.
	return slices.Compact(ofPolicy), slices.Compact(others), err
}

// FirstSteps says how far a new deployment has come. Every person may know, so that an empty inbox explains itself.
type FirstSteps struct {
	// HasAction is true once an action has run or been sent to review.
	HasPolicy, HasReviewer, HasAgent, HasAction bool
	// Only admins are told the rest. UnmetRules says which of the policy's rules the reviewers cannot meet yet,
	// and MissingSecrets which of its variables the workers lack.
	UnmetRules, MissingSecrets []fleet.Problem
	// LastAction is the latest action, or nil.
	LastAction *models.Action
}

// Done reports whether nothing is missing that every deployment needs.
func (f FirstSteps) Done() bool { return f.HasPolicy && f.HasReviewer && f.HasAgent && f.HasAction }

// FirstSteps finds what a new deployment still lacks.
func (s *Service) FirstSteps(ctx context.Context, by auth.Caller) (FirstSteps, error) {
	inForce, err := s.store.Policy(ctx)
	if errors.Is(err, store.ErrPolicyTampered) {
		// That is no new deployment, and Readiness reports it.
		return FirstSteps{HasPolicy: true, HasReviewer: true, HasAgent: true, HasAction: true}, nil
	}
	db := s.store.DB.Read(ctx)
	people, peopleErr := everyone(db)
	reviewers := activeReviewers(people)
	agent, agentErr := models.Find[models.Agent](db.Select("name").Where("revoked_at = 0"))
	action, actionErr := models.Find[models.Action](db.Select("id").Where("agent <> ?", models.RequestAgent).
		Where("status = ? OR status = ? OR parked_at <> 0", api.StatusSucceeded, api.StatusUnknown))
	if err := errors.Join(err, peopleErr, agentErr, actionErr); err != nil {
		return FirstSteps{}, err
	}
	steps := FirstSteps{HasPolicy: inForce.Version != "", HasReviewer: len(reviewers) > 0, HasAgent: agent != nil, HasAction: action != nil}
	if steps.Done() || !by.ActsAs(models.RoleAdmin) {
		return steps, nil
	}
	for _, rule := range inForce.Requirements() {
		steps.UnmetRules = append(steps.UnmetRules, ruleProblems(inForce, rule, reviewers, nil)...)
	}
	workers, err := fleet.Live(ctx, s.store)
	if err != nil {
		return steps, err
	}
	steps.MissingSecrets = workers.SecretProblems(inForce)
	steps.LastAction, err = models.Find[models.Action](selection.Brief(db).Where("agent <> ?", models.RequestAgent).Order("id DESC"))
	return steps, err
}
