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
	for i, v := range t.vars {
		t.report(f, func(use expr.Use) string {
			if use.Root == expr.Vars && t.varIndex(use.Name) >= i {
				return "which is not defined before it"
			}
			return ""
		}, v.value)
	}
	for root, e := range map[string]*expression{expr.Amount: t.amount, expr.Currency: t.currency} {
		t.report(f, func(use expr.Use) string {
			if use.Root == expr.Amount || use.Root == root {
				return "which it is needed to work out"
			}
			return ""
		}, e)
	}
	for i, target := range t.targets {
		t.report(f, t.unreadFrom(i), append(target.endpoint.expressions(), target.each)...)
		identity := slices.Concat(target.key.expressions(), target.watch)
		t.report(f, t.unreadFrom(i+1), identity...)
		if target.each != nil {
			// Here the target's name means one document, but a variable is worked out once for the whole action.
			t.report(f, t.unreadFrom(i), t.indirect(identity)...)
		}
	}

	last := slices.Concat([]*expression{t.http.body}, t.summary.expressions(), t.consequence.expressions(),
		t.http.endpoint.expressions(), t.http.reading.expressions())
	if l := t.http.lookup; l != nil {
		last = slices.Concat(last, l.endpoint.expressions(), l.reading.expressions())
	}
	for _, c := range t.checks {
		last = slices.Concat(last, []*expression{c.that}, c.refusal.expressions())
	}
	for _, l := range t.labels {
		last = append(last, l.value.expressions()...)
	}
	t.report(f, noFault, last...)
}

func (r *rule) checkAgainst(t *tool, f yamltree.Field) {
	expressions := r.message.expressions()
	if r.hook != nil {
		expressions = append(expressions, r.hook.endpoint.expressions()...)
	}
	expressions = append(append(expressions, r.when), r.approvers.named...)
	if r.over != nil {
		expressions = append(expressions, r.over.per)
		if r.over.amount != nil && !t.hasAmount {
			f.Get("over").Fail("limits the amount, which the tool %s lacks", t.name)
		}
	}
	t.report(f, noFault, expressions...)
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

// report notes each thing that an expression uses and the tool lacks, and each, however indirect, that fault objects to.
func (t *tool) report(f yamltree.Field, fault func(expr.Use) string, expressions ...*expression) {
	for _, e := range expressions {
		for _, use := range t.reach(e, nil) {
			cause := fault(use)
			if _, exists := t.definition(use); !exists && slices.Contains(e.Uses, use) {
				cause = fmt.Sprintf("which the tool %s lacks", t.name)
			}
			if cause != "" {
				f.Line, f.Place = e.line, e.place
				f.Fail("uses %s, %s", use, cause)
			}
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

// readsTargets reports whether e uses a target, however indirectly.
func (t *tool) readsTargets(e *expression) bool {
	return slices.ContainsFunc(t.reach(e, nil), func(use expr.Use) bool { return use.Root == expr.Targets })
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
	case expr.SubmittedAt, expr.Now:
		return nil, true
	case expr.Currency:
		return []*expression{t.currency}, t.hasAmount
	default:
		return []*expression{t.amount, t.currency}, t.hasAmount
	}
}
