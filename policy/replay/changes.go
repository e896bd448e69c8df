package replay

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Change is how the candidate's verdict differs: "ask_to_allow" and its like, or one of these.
type Change string

// The changes to an action that both policies send to review.
const (
	FewerApprovers      Change = "fewer_approvers"
	MoreApprovers       Change = "more_approvers"
	OtherApprovers      Change = "other_approvers"
	OrderDropped        Change = "order_dropped"
	OtherOrder          Change = "other_order"
	EscalationWidened   Change = "escalation_widened"
	EscalationNarrowed  Change = "escalation_narrowed"
	PasskeyDropped      Change = "passkey_dropped"
	PasskeyRequired     Change = "passkey_required"
	SlackAllowed        Change = "slack_allowed"
	SlackEnded          Change = "slack_ended"
	OlderSignInAllowed  Change = "older_sign_in_allowed"
	NewerSignInRequired Change = "newer_sign_in_required"
	SelfApprovalAllowed Change = "self_approval_allowed"
	SelfApprovalEnded   Change = "self_approval_ended"
	EditorAloneAllowed  Change = "editor_alone_allowed"
	EditorAloneEnded    Change = "editor_alone_ended"
	LongerToRun         Change = "longer_to_run"
	ShorterToRun        Change = "shorter_to_run"
	GrantWidened        Change = "grant_widened"
	GrantWithdrawn      Change = "grant_withdrawn"
)

// Words returns the change as people read it.
func (c Change) Words() string {
	return strings.NewReplacer("sign_in", "sign-in", "slack", "Slack", "_", " ").Replace(string(c))
}

func (c Change) loosens() bool {
	return slices.Contains([]Change{
		FewerApprovers, OrderDropped, EscalationWidened, PasskeyDropped, SlackAllowed,
		OlderSignInAllowed, SelfApprovalAllowed, EditorAloneAllowed, LongerToRun, GrantWidened,
	}, c)
}

// Terms is what an action's review had to meet.
type Terms struct {
	dualcontrol.Requirement
	Passkey, Slack          bool
	RecentSignIn, RunWithin time.Duration
	// Grant is known only of an action in a run.
	Grant calls.GrantOffer
	InRun bool
}

// changesOf lists every change, so that a stricter term hides no milder one.
func changesOf(a Action, now policy.Outcome) (changes []Change) {
	if a.Decision != now.Decision {
		return []Change{Change(a.Decision.String() + "_to_" + now.Decision.String())}
	}
	if a.Decision != policy.Ask || a.Edited {
		return nil
	}
	note := func(change Change, applies bool) {
		if applies {
			changes = append(changes, change)
		}
	}
	then := a.Terms
	compareRequirements(then.Requirement, now.Requirement, note)
	note(PasskeyDropped, then.Passkey && !now.Passkey)
	note(PasskeyRequired, !then.Passkey && now.Passkey)
	note(SlackAllowed, !then.Slack && now.Slack)
	note(SlackEnded, then.Slack && !now.Slack)
	if !then.Passkey && !now.Passkey { // A signature stands for a recent sign-in.
		oldestThen, oldestNow := cmp.Or(then.RecentSignIn, math.MaxInt64), cmp.Or(now.RecentSignIn, math.MaxInt64)
		note(OlderSignInAllowed, oldestNow > oldestThen)
		note(NewerSignInRequired, oldestNow < oldestThen)
	}
	note(LongerToRun, now.RunWithin > then.RunWithin)
	note(ShorterToRun, now.RunWithin < then.RunWithin)
	note(GrantWidened, then.InRun && now.Grant.Scope != "" && (!then.Grant.Covers(now.Grant.Scope) || now.Grant.Expires() > then.Grant.Expires()))
	note(GrantWithdrawn, a.Granted && now.Grant.Scope == "")
	return changes
}

func compareRequirements(then, now dualcontrol.Requirement, note func(change Change, applies bool)) {
	before, after := policy.ApproversOf(then), policy.ApproversOf(now)
	note(FewerApprovers, len(after) < len(before))
	note(MoreApprovers, len(after) > len(before))
	note(OtherApprovers, len(after) == len(before) && !slices.Equal(before, after))
	note(OrderDropped, then.InOrder() && !now.InOrder())
	note(OtherOrder, now.InOrder() && !slices.Equal(ordersOf(then), ordersOf(now)))
	note(EscalationWidened, escalatesBeyond(now, then))
	note(EscalationNarrowed, escalatesBeyond(then, now))
	note(SelfApprovalAllowed, !then.SelfApproval && now.SelfApproval)
	note(SelfApprovalEnded, then.SelfApproval && !now.SelfApproval)
	note(EditorAloneAllowed, !then.EditorAlone && now.EditorAlone)
	note(EditorAloneEnded, then.EditorAlone && !now.EditorAlone)
}

func ordersOf(requirement dualcontrol.Requirement) (orders []string) {
	for _, rule := range requirement.Rules {
		if rule.InOrder() {
			orders = append(orders, policy.Steps(rule))
		}
	}
	slices.Sort(orders)
	return orders
}

// escalatesBeyond reports whether a requirement opens some seats to a group that the other opens them to only later, or never.
func escalatesBeyond(requirement, other dualcontrol.Requirement) bool {
	return slices.ContainsFunc(requirement.Rules, func(rule dualcontrol.Rule) bool {
		own := rule.Escalation
		return own.To != "" && !slices.ContainsFunc(other.Rules, func(theirs dualcontrol.Rule) bool {
			sameRule := theirs.Name == rule.Name || slices.Equal(theirs.Seats, rule.Seats)
			return sameRule && theirs.Escalation.To == own.To && theirs.Escalation.Due(own.After())
		})
	})
}
