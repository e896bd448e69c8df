package chaos

import (
	"time"

	"github.com/twokey/twokey/api"
)

// record is all that a run is judged from.
type record struct {
	// actions is what the clients did and were told, and ledger what the shop did, in order.
	actions []*action
	ledger  []effect
	// stored, by ticket, and storedVotes are what Twokey holds at the end.
	stored      map[string][]stored
	storedVotes map[storedVote]bool
	// audit is why the log did not verify, or nil.
	audit error
	// mishaps lists what no fault excuses, such as a 500 or a panic.
	mishaps []error
	faults  []strike
}

// action is the clients' record of one action. A refund has several only if its agent retried without a key of its own.
type action struct {
	refund
	agent   string
	tool    tool
	unkeyed bool
	// id is empty unless the submission was acknowledged.
	id string
	// reviews holds each revision that was shown to people.
	reviews []*review
	// cancelled is true if a cancellation was acknowledged.
	cancelled bool
	// wasUnknown is true if its agent was told `unknown`, and end is the final status that it was told, if any.
	wasUnknown bool
	end        api.Status
	// ended is when its agent was told of the end, along with the code, the key that the shop knows it by, and its last revision.
	ended    time.Time
	code     api.Code
	key      string
	revision int

	// accepted is true if the shop answered its call with 202, and refused if the shop would not pay it, then or later.
	accepted, refused bool
	// trouble is when the shop was keeping it from running.
	trouble span
	// awaitsTwin is true while its reviewers wait to see what comes of the action that it may repeat.
	awaitsTwin bool

	// race names what was planned for it, and raced says whether that came about.
	race  string
	raced bool
}

// review is a revision as people saw it, with their acknowledged votes.
type review struct {
	revision     int
	digest, card string
	duplicateOf  string
	deadline     time.Time
	votes        []vote
}

// vote was cast at some time between sent and acknowledged.
type vote struct {
	voter              string
	vote               api.Vote
	sent, acknowledged time.Time
}

// effect is a refund that the shop paid.
type effect struct {
	refund
	key, card string
	// read is when the shop answered the read that the call's If-Match names, or else the action's last read before the call.
	read time.Time
	// firstCall is when its key first reached the shop, and at when it was paid.
	firstCall, at time.Time
}

type stored struct {
	id     string
	status api.Status
}

type storedVote struct {
	id       string
	revision int
	voter    string
	vote     api.Vote
}

// strike is a fault that was carried out.
type strike struct {
	fault string
	// midRequest is true if a worker was in the middle of a request to the shop.
	midRequest bool
	// outage lasts from the harm until it was healed.
	outage span
}

type span struct{ from, until time.Time }

func (s span) overlaps(other span) bool {
	return s.from.Before(other.until) && other.from.Before(s.until)
}
