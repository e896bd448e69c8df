package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/money"
)

// Result is how a case went. It passed if it has no faults.
type Result struct {
	Case
	Faults []string
}

// Test runs every case, and also returns the rules that matched in none.
func (p *Policy) Test(ctx context.Context, table *Table) (results []Result, unmatched []string) {
	matched := map[string]bool{}
	for _, c := range table.Cases {
		got, err := p.tryCase(ctx, c)
		if err != nil {
			results = append(results, Result{c, strings.Split(err.Error(), "\n")})
			continue
		}
		results = append(results, Result{c, c.want.faults(got)})
		for _, name := range got.Rules {
			matched[name] = true
		}
	}
	for _, r := range p.rules {
		if !matched[r.name] {
			unmatched = append(unmatched, r.name)
		}
	}
	return results, unmatched
}

func (p *Policy) tryCase(ctx context.Context, c Case) (Outcome, error) {
	p, err := p.Supposing(c.proposal.Tool)
	if err != nil {
		return Outcome{}, err
	}
	// A misspelt name is denied, and must not pass for the denial that the case is about.
	err = among([]string{c.proposal.Profile}, slices.Sorted(maps.Keys(p.profiles)), "no profile is")
	if err == nil && c.want.code != api.CodeToolNotAllowed && p.tool(c.proposal.Tool) == nil {
		err = among([]string{c.proposal.Tool}, p.ToolNames(), "no tool is")
	}
	if err := cmp.Or(err, p.CheckFixtures(c.proposal.Tool, c.fixtures)); err != nil {
		return Outcome{}, err
	}
	got, err := p.Try(ctx, c.proposal, c.fixtures, p.Totals(c.fixtures))
	return got, plainly(err)
}

// plainly strips a fixture's fault of the words about reading.
func plainly(err error) error {
	if fault, ok := errors.AsType[fixtureError](err); ok {
		return fault
	}
	return err
}

func (want expectation) faults(got Outcome) (faults []string) {
	compare := func(what string, stated bool, got, want string) {
		if stated && got != want {
			faults = append(faults, fmt.Sprintf("%s: got %s, want %s", what, cmp.Or(got, "none"), want))
		}
	}
	var approvers Approvers
	if got.Decision == Ask {
		approvers = ApproversOf(got.Requirement)
	}
	compare("decision", true, got.Decision.String(), want.decision.String())
	compare("code", want.code != "", string(got.Code), string(want.code))
	compare("rules", want.rules != nil, ruleList(got.Rules), ruleList(want.rules))
	compare("approvers", want.approvers != nil, approvers.String(), want.approvers.String())
	compare("approvals", want.approvals != 0, strconv.Itoa(len(approvers)), strconv.Itoa(want.approvals))
	compare("currency", want.currency != "", got.Facts.currency(), want.currency)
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
	if got.Code == api.CodePolicyError && want.code == "" && want.decision == Deny {
		faults = append(faults, "it is denied only because the policy failed; if that is meant, expect `code: policy_error`")
	}
	if faults != nil {
		faults = append(faults, strings.TrimSpace(fmt.Sprintf("the policy said %s, with the rules %s. %s",
			cmp.Or(string(got.Code), got.Decision.String()), ruleList(got.Rules), got.Message)))
	}
	return faults
}

func ruleList(names []string) string { return fmt.Sprintf("%q", slices.Sorted(slices.Values(names))) }
