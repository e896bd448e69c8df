package policy

import (
	"fmt"
	"slices"

	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// The checks here run at load. They guarantee that whatever an expression uses
// exists, and can be worked out before it: evaluation relies on that.

func (t *tool) checkUses(f yamltree.Field) {
	report := func(expressions []*expression, fault func(expr.Use) string) {
		for _, e := range expressions {
			t.report(e, f, fault)
		}
	}
	for i, v := range t.vars {
		report([]*expression{v.value}, func(use expr.Use) string {
			if use.Root == expr.Vars && t.varIndex(use.Name) >= i {
				return "which is not defined before it"
			}
			return ""
		})
	}
	for root, e := range map[string]*expression{expr.Amount: t.amount, expr.Currency: t.currency} {
		t.report(e, f, func(use expr.Use) string {
			if use.Root == expr.Amount || use.Root == root {
				return "which it is needed to work out"
			}
			return ""
		})
	}
	for i, target := range t.targets {
		report(slices.Concat([]*expression{target.each}, target.url.expressions(), headerExpressions(target.headers)), t.unreadFrom(i))
		identity := slices.Concat(target.key.expressions(), target.watch)
		report(identity, t.unreadFrom(i+1))
		if target.each != nil {
			// Here the target's name means one document, but a variable is worked out once for the whole action.
			report(t.indirect(identity), t.unreadFrom(i))
		}
	}
	last := slices.Concat([]*expression{t.http.body}, t.summary.expressions(), t.consequence.expressions(),
		t.http.url.expressions(), headerExpressions(t.http.headers), t.http.reading.expressions(), t.http.lookup.expressions())
	for _, c := range t.checks {
		last = slices.Concat(last, []*expression{c.that}, c.refusal.expressions())
	}
	for _, l := range t.labels {
		last = append(last, l.value.expressions()...)
	}
	report(last, noFault)
}

func (r *rule) checkAgainst(t *tool, f yamltree.Field) {
	expressions := slices.Concat(r.message.expressions(), r.hook.expressions(), []*expression{r.when})
	if r.over != nil {
		expressions = append(expressions, r.over.per)
		if r.over.amount != nil && !t.hasAmount {
			f.Get("over").Fail("limits the amount, which the tool %s lacks", t.name)
		}
	}
	for _, e := range expressions {
		t.report(e, f, noFault)
	}
}

func noFault(expr.Use) string { return "" }

// unreadFrom objects to the targets from an index on.
func (t *tool) unreadFrom(first int) func(expr.Use) string {
	return func(use expr.Use) string {
		if use.Root == expr.Targets && t.targetIndex(use.Name) >= first {
			return "which has not been read yet"
		}
		return ""
	}
}

// indirect returns the expressions as if each used only what lies behind its variables and the amount.
func (t *tool) indirect(expressions []*expression) []*expression {
	var behind []*expression
	for _, e := range expressions {
		if e != nil {
			uses := slices.DeleteFunc(slices.Clone(e.Uses), func(use expr.Use) bool { return use.Root == expr.Targets })
			behind = append(behind, &expression{Expr: &expr.Expr{Uses: uses}, line: e.line, place: e.place})
		}
	}
	return behind
}

// report notes each thing that e uses and the tool lacks, and each, however indirect, that fault objects to.
func (t *tool) report(e *expression, f yamltree.Field, fault func(expr.Use) string) {
	if e == nil {
		return
	}
	f.Line, f.Place = e.line, e.place
	for _, use := range t.reach(e, nil) {
		cause := fault(use)
		if _, exists := t.definition(use); !exists && slices.Contains(e.Uses, use) {
			cause = fmt.Sprintf("which the tool %s lacks", t.name)
		}
		if cause != "" {
			f.Fail("uses %s, %s", use, cause)
		}
	}
}

// reach adds to seen all that e uses, directly or through variables and the amount.
func (t *tool) reach(e *expression, seen []expr.Use) []expr.Use {
	if e == nil {
		return seen
	}
	for _, use := range e.Uses {
		if slices.Contains(seen, use) {
			continue
		}
		seen = append(seen, use)
		sources, _ := t.definition(use)
		for _, source := range sources {
			seen = t.reach(source, seen)
		}
	}
	return seen
}

// definition returns the expressions that give a use its value, and whether the tool has it.
func (t *tool) definition(use expr.Use) ([]*expression, bool) {
	switch use.Root {
	case expr.Targets:
		return nil, t.targetIndex(use.Name) >= 0
	case expr.Vars:
		if i := t.varIndex(use.Name); i >= 0 {
			return []*expression{t.vars[i].value}, true
		}
		return nil, false
	case expr.Currency:
		return []*expression{t.currency}, t.hasAmount
	default:
		return []*expression{t.amount, t.currency}, t.hasAmount
	}
}
