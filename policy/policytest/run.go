package policytest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// Result is how a case went. It passed if it has no faults.
type Result struct {
	Case
	Faults []string
}

// Run runs every case, and also returns the rules that matched in none.
func Run(ctx context.Context, p *policy.Policy, table *Table) (results []Result, unmatched []string) {
	matched := map[string]bool{}
	for _, c := range table.Cases {
		got, err := tryCase(ctx, p, c)
		if err != nil {
			results = append(results, Result{c, strings.Split(err.Error(), "\n")})
			continue
		}
		results = append(results, Result{c, c.want.faults(got)})
		for _, name := range got.Rules {
			matched[name] = true
		}
	}
	return results, slices.DeleteFunc(p.RuleNames(), func(name string) bool { return matched[name] })
}

func tryCase(ctx context.Context, p *policy.Policy, c Case) (policy.Outcome, error) {
	p, err := p.Supposing(c.proposal.Tool)
	if err != nil {
		return policy.Outcome{}, err
	}
	// A misspelt name is denied, and must not pass for the denial that the case is about.
	if profile := c.proposal.Profile; !p.HasProfile(profile) {
		return policy.Outcome{}, fmt.Errorf("no profile is named %q%s", profile, yamltree.Suggest(profile, p.Outline().Profiles))
	}
	if tool := c.proposal.Tool; c.want.code != api.CodeToolNotAllowed && !slices.Contains(p.ToolNames(), tool) {
		return policy.Outcome{}, fmt.Errorf("no tool is named %q%s", tool, yamltree.Suggest(tool, p.ToolNames()))
	}
	if err := p.CheckFixtures(c.proposal.Tool, c.fixtures); err != nil {
		return policy.Outcome{}, err
	}
	return p.Try(ctx, c.proposal, c.fixtures, p.Totals(c.fixtures))
}

func (want expectation) faults(got policy.Outcome) (faults []string) {
	compare := func(what string, stated bool, got, want string) {
		if stated && got != want {
			faults = append(faults, fmt.Sprintf("%s: got %s, want %s", what, cmp.Or(got, "none"), want))
		}
	}
	var approvers policy.Approvers
	if got.Decision == policy.Ask {
		approvers = policy.ApproversOf(got.Requirement)
	}
	compare("decision", true, got.Decision.String(), want.decision.String())
	compare("code", want.code != "", string(got.Code), string(want.code))
	compare("rules", want.rules != nil, ruleList(got.Rules), ruleList(want.rules))
	compare("approvers", want.approvers != nil, approvers.String(), want.approvers.String())
	compare("approvals", want.approvals != 0, strconv.Itoa(len(approvers)), strconv.Itoa(want.approvals))
	compare("currency", want.currency != "", got.Facts.Currency(), want.currency)
	if want.amount != nil {
		var amount string
		if got.Facts.Amount != nil {
			amount = money.Decimal(money.Major(*got.Facts.Amount))
		}
		compare("amount", true, amount, money.Decimal(want.amount))
	}
	if !strings.Contains(got.Message, want.message) {
		faults = append(faults, fmt.Sprintf("message: got %q, want it to hold %q", got.Message, want.message))
	}
	if got.Code == api.CodePolicyError && want.code == "" && want.decision == policy.Deny {
		faults = append(faults, "it is denied only because the policy failed; if that is meant, expect `code: policy_error`")
	}
	if faults != nil {
		faults = append(faults, strings.TrimSpace(fmt.Sprintf("the policy said %s, with the rules %s. %s",
			cmp.Or(string(got.Code), got.Decision.String()), ruleList(got.Rules), got.Message)))
	}
	return faults
}

func ruleList(names []string) string { return fmt.Sprintf("%q", slices.Sorted(slices.Values(names))) }
