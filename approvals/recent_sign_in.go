package approvals

import (
	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// recentEnough reports whether a sign-in meets the terms for an approval at the given time. An unknown one never does.
func recentEnough(terms models.Terms, signedInAt, at models.Instant) bool {
	return terms.RecentSignIn() == 0 || (signedInAt != 0 && at.Sub(signedInAt) <= terms.RecentSignIn())
}

// requireRecentSignIn says why the caller must sign in again before approving.
func requireRecentSignIn(terms models.Terms, voter auth.Caller, now models.Instant) error {
	if recentEnough(terms, voter.SignedInAt, now) {
		return nil
	}
	advice := ""
	if voter.Via != models.CredentialSession {
		advice = " A token has none, so approve it in the console."
	}
	return api.Problemf(api.ProblemSignInTooOld, "Approving this needs a sign-in within the last %s.%s", policy.Span(terms.RecentSignIn()), advice)
}

// voidStaleApprovals withdraws those that the present terms would have refused when they were cast.
// Their voters are then asked again, like anyone who has not voted.
func (c *change) voidStaleApprovals() error {
	if c.action.Terms.RecentSignIn() == 0 {
		return nil
	}
	s, err := c.standing()
	if err != nil {
		return err
	}
	for _, cast := range s.votes {
		if cast.Vote.Vote != api.Approve || recentEnough(c.action.Terms, cast.SignedInAt, cast.CastAt) {
			continue
		}
		if err := c.strike(cast.Vote, api.UncountedSignInTooOld, audit.Details{Subject: cast.Voter.Email, Code: string(api.ProblemSignInTooOld)}); err != nil {
			return err
		}
	}
	return nil
}
