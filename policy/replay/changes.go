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
	return slices.Contains([]Change{FewerApprovers, PasskeyDropped, SlackAllowed, OlderSignInAllowed, SelfApprovalAllowed, EditorAloneAllowed, LongerToRun, GrantWidened}, c)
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
	before, after := policy.ApproversOf(then.Requirement), policy.ApproversOf(now.Requirement)
	note(FewerApprovers, len(after) < len(before))
	note(MoreApprovers, len(after) > len(before))
	note(OtherApprovers, len(after) == len(before) && !slices.Equal(before, after))
	note(PasskeyDropped, then.Passkey && !now.Passkey)
	note(PasskeyRequired, !then.Passkey && now.Passkey)
	note(SlackAllowed, !then.Slack && now.Slack)
	note(SlackEnded, then.Slack && !now.Slack)
	if !then.Passkey && !now.Passkey { // A signature stands for a recent sign-in.
		oldestThen, oldestNow := cmp.Or(then.RecentSignIn, math.MaxInt64), cmp.Or(now.RecentSignIn, math.MaxInt64)
		note(OlderSignInAllowed, oldestNow > oldestThen)
		note(NewerSignInRequired, oldestNow < oldestThen)
	}
	note(SelfApprovalAllowed, !then.SelfApproval && now.Requirement.SelfApproval)
	note(SelfApprovalEnded, then.SelfApproval && !now.Requirement.SelfApproval)
	note(EditorAloneAllowed, !then.EditorAlone && now.Requirement.EditorAlone)
	note(EditorAloneEnded, then.EditorAlone && !now.Requirement.EditorAlone)
	note(LongerToRun, now.RunWithin > then.RunWithin)
	note(ShorterToRun, now.RunWithin < then.RunWithin)
	note(GrantWidened, then.InRun && now.Grant.Scope != "" && (!then.Grant.Covers(now.Grant.Scope) || now.Grant.Expires() > then.Grant.Expires()))
	note(GrantWithdrawn, a.Granted && now.Grant.Scope == "")
	return changes
}
