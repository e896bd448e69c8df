package web

import (
	"fmt"
	"slices"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/verify"
	"github.com/twokey/twokey/audit"
)

func scopeText(scope api.GrantScope) string {
	if scope == api.GrantTool {
		return "this tool"
	}
	return "this exact call"
}

// grantChoice is one way to approve. Its scope is empty for an approval that grants nothing.
type grantChoice struct {
	scope       api.GrantScope
	label, hint string
}

func (v CardView) grantChoices() []grantChoice {
	choices := []grantChoice{
		{"", "Just this once", "The next call asks again."},
		{api.GrantCall, "This exact call, for the rest of the run", "It may repeat with the same arguments, unasked."},
		{api.GrantTool, "This tool, for the rest of the run", v.Action.Tool + " may run with other arguments, unasked."},
	}
	return slices.DeleteFunc(choices, func(c grantChoice) bool { return c.scope != "" && !v.Grant.Covers(c.scope) })
}

// grantKey is the id of the choices. A live update keeps an element whose id
// stays, so a choice lasts exactly as long as the revision and offer that it was made for.
func (v CardView) grantKey() string {
	return fmt.Sprintf("grant-%d-%s-%d-%s", v.Action.Revision, v.Grant.Scope, v.Grant.ExpiresMillis, v.ReviewDigest)
}

// chosenGrant returns the choice of a refused form, if that was about the revision now shown.
func (v CardView) chosenGrant() api.GrantScope {
	if scope := api.GrantScope(v.typed("approve", "grant")); v.typed("approve", "review_digest") == v.ReviewDigest && v.Grant.Covers(scope) {
		return scope
	}
	return ""
}

// grantUse returns the details of the event in which the action's grant let it through.
func (v CardView) grantUse() audit.Details {
	for _, event := range slices.Backward(v.Timeline) {
		if audit.Type(event.Type) == audit.GrantUsed {
			return detailsOf(event)
		}
	}
	return audit.Details{}
}

// grantBehind returns the use of a grant that a verdict rested on, or nil.
func grantBehind(e *verify.Evidence, verdict *audit.Record) *audit.Record {
	i := slices.IndexFunc(e.Events, func(r audit.Record) bool {
		return audit.Type(r.Type) == audit.GrantUsed && r.Details.Revision == verdict.Details.Revision && r.ID < verdict.ID
	})
	if i < 0 {
		return nil
	}
	return &e.Events[i]
}
