package api

// Seat is a place that an approval fills in one rule.
type Seat struct {
	Rule string `json:"rule"`
	// Group is empty for a seat that any reviewer may fill.
	Group string `json:"group"`
}

// Uncounted says why a vote does not count.
type Uncounted string

// The reasons why a vote does not count.
const (
	// UncountedWithdrawn is for an approval that its voter took back.
	UncountedWithdrawn Uncounted = "withdrawn"
	// UncountedVoided is for a vote on a revision that an edit or a change has replaced.
	UncountedVoided Uncounted = "voided"
	// UncountedVoterDisabled is for an approval whose voter was disabled before the action ran.
	UncountedVoterDisabled Uncounted = "voter_disabled"
	// UncountedSeatGone is for an approval whose voter lost the role or group that it needed, or whose seat someone else holds.
	UncountedSeatGone Uncounted = "seat_gone"
	// UncountedSignInTooOld is for an approval that a newer policy would have refused without a more recent sign-in.
	UncountedSignInTooOld Uncounted = "sign_in_too_old"
)
