package models

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/dualcontrol"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/policy/calls"
)

// ActionIDPrefix starts the id of every action.
const ActionIDPrefix = "act"

// Action is a proposed tool call. Its status and due time say what work it needs.
type Action struct {
	ID string

	// What was submitted.
	Agent      string
	Profile    string
	Owner      string
	OnBehalfOf string
	// Identity is set if a person's access token was sent, which makes OnBehalfOf verified.
	// IdentityAliases holds the token's other addresses, which are not.
	Identity        string
	IdentityAliases []string `gorm:"serializer:canon"`
	Run             string
	Tool            string
	// Arguments are the ones that run: the agent's, until a reviewer edits them.
	Arguments []byte
	Reason    string
	// CallFormat and CallID are set if it came as a model's raw tool call.
	CallFormat api.Format
	CallID     string
	// RepeatKey is shared by the submissions that mean this one action, or empty.
	RepeatKey string
	// RequestDigest tells a retry from a different request under the same idempotency key.
	RequestDigest string
	ActionDigest  string
	// Fingerprint is shared by actions that were submitted with the same tool and arguments.
	Fingerprint string
	CreatedAt   Instant `gorm:"autoCreateTime:false"`
	// Sensitive names the arguments that only the card shows. Summary, Detail,
	// Reference and SearchText are stored with their values already masked.
	Sensitive []string `gorm:"serializer:canon"`
	// SearchText is what a search looks in, in lower case.
	SearchText string
	// ErasedAt is set once all that users wrote or tools answered has been removed.
	ErasedAt Instant

	// Its place in its run. Step counts from 1, in the order of submission.
	RunID string
	Step  int64
	// TaintedBy is the first action that had brought untrusted content into the run when this one was submitted.
	TaintedBy string
	// GrantID names the grant that stands in for its review.
	GrantID string

	// What reviewers changed. OriginalArguments is nil for an action that was never edited.
	OriginalArguments []byte
	// InterimArguments holds the edits that later ones replaced, whose sensitive values must stay masked.
	InterimArguments  []jsontext.Value `gorm:"serializer:canon"`
	EditedFingerprint string
	EditedRevision    int
	// Editors holds their e-mail addresses, and EditorAliases the other addresses of whoever held their accounts.
	Editors       []string `gorm:"serializer:canon"`
	EditorAliases []string `gorm:"serializer:canon"`

	Status api.Status
	Code   api.Code
	// MovedAt is when it got its status.
	MovedAt Instant
	// Detail is the cause of the status in words: a refusal, an error or a person's comment.
	Detail     string
	DecidedBy  string
	FinishedAt Instant
	// Attention is true while a person should look into how it ended.
	Attention bool

	// What policy made of it.
	Revision int
	// Changes counts how often it was found changed when it was about to run.
	Changes       int
	TargetDigest  string
	ReviewDigest  string
	Summary       string
	AmountMinor   int64
	Currency      string
	PolicyVersion string
	Terms         Terms `gorm:"serializer:canon"`
	// AuthorizedAt is its place in the order that `over` rules count by.
	AuthorizedAt Instant

	// Its review. ParkedAt is set once it has ever been sent to one.
	ParkedAt        Instant
	ReviewBy        Instant
	SelfApproval    bool
	ApprovalsGiven  int
	ApprovalsNeeded int
	WaitingFor      []string `gorm:"serializer:canon"`
	DuplicateOf     string
	// EscalatesAt is when a rule next escalates, or zero. It only wakes the sweeper: votes go by the clock.
	EscalatesAt Instant
	// DecidedAt is when people approved or rejected the revision that was parked at ParkedAt.
	DecidedAt  Instant
	ApprovedAt Instant
	// RunBy is zero while a pause holds an approved action.
	RunBy     Instant
	BlockedBy string
	// Delay says, in masked words, why the action is waiting to be tried again.
	Delay string
	// RestoredAt is set if it was pending, or a refund under watch, in a database that was restored. It may have run since.
	RestoredAt Instant
	// Notes marks what has been said about it, oldest first.
	Notes []NoteMark `gorm:"serializer:canon"`

	// DueAt is when the sweeper hands it to a worker, if no job has done the work by then.
	DueAt Instant
	// Lease names the worker's hold on it. No other worker starts on it before BusyUntil.
	// With no BusyUntil, the action took its targets as it was approved, and any worker may make its last check.
	Lease     string
	BusyUntil Instant
	// ReadFailures counts the tries to run it, or the look-ups of its outcome, that came to nothing.
	ReadFailures int

	// Its call, which is sealed because a worker may have to send it again.
	StoredCall []byte
	CallSeal   string
	// CallKey is the idempotency key for the tool, if that is derived from the agent's own. See IdempotencyKey.
	CallKey   string
	StartedAt Instant
	Attempts  int
	// InFlightUntil is the last moment at which some attempt could still be under way.
	InFlightUntil Instant
	// RecordedLease is the lease whose answer was recorded last, so that none is recorded twice.
	// For a tool that the agent runs, it is that of the one request which may be told to start.
	RecordedLease string
	LateAnswer    string
	// Reference is the tool's own id for what it did.
	Reference       string
	Output          []byte
	OutputTruncated bool
	// Source says where the output came from, if it is untrusted content.
	Source string
	// WasUnknown stays set once the outcome is settled, since the agent may have retried in the meantime.
	WasUnknown bool
}

// Terms is the verdict that an action stands under.
type Terms struct {
	Rules           []string                `json:"rules"`
	Reasons         []calls.Reason          `json:"reasons"`
	Requirement     dualcontrol.Requirement `json:"requirement"`
	RunWithinMillis int64                   `json:"run_within_ms"`
	// Claims lists the targets that the action must have to itself while it runs.
	Claims []string `json:"claims"`
	// Grant is what a reviewer may grant with an approval.
	Grant    calls.GrantOffer `json:"grant,omitzero"`
	Findings []api.Finding    `json:"findings,omitempty"`
	// Partial is true if the call can fail and still have changed something.
	Partial bool `json:"partial,omitzero"`
	// ByAgent is true if the agent runs the tool itself. If MustReport is too, others wait behind it until its outcome is known.
	ByAgent    bool `json:"by_agent,omitzero"`
	MustReport bool `json:"must_report,omitzero"`

	// RichOutput is true if the action's Output is the JSON of an upstream's whole result, which is more than one text.
	RichOutput bool `json:"rich_output,omitzero"`

	RecentSignInMillis int64 `json:"recent_sign_in_ms,omitzero"`
	// Passkey is true if every approval must be signed by one.
	Passkey bool `json:"passkey,omitzero"`
	// Slack is true if people may decide it there.
	Slack bool `json:"slack,omitzero"`

	// Absent holds the addresses that have a seat, and whose person could not approve at the last check. Only an escalation fills those.
	Absent []string `json:"absent,omitempty"`

	// These are for a request: the addresses of those who may decide it and of those who never may, and what is left to collect.
	Deciders []string  `json:"deciders,omitempty"`
	Barred   []string  `json:"barred,omitempty"`
	Handover *Handover `json:"handover,omitzero"`
}

// RunsLike reports whether the same party runs an action under both terms, holding the same targets.
func (t Terms) RunsLike(other Terms) bool {
	return t.ByAgent == other.ByAgent && t.MustReport == other.MustReport && slices.Equal(t.Claims, other.Claims)
}

// RunWithin is the time from approval to execution.
func (t Terms) RunWithin() time.Duration { return time.Duration(t.RunWithinMillis) * time.Millisecond }

// RecentSignIn is how lately an approver must have signed in, or zero.
func (t Terms) RecentSignIn() time.Duration {
	return time.Duration(t.RecentSignInMillis) * time.Millisecond
}

// Clone returns a copy that can be changed in place. Only the byte slices are shared, and those are always replaced whole.
func (a *Action) Clone() *Action {
	c := *a
	c.Sensitive, c.InterimArguments, c.WaitingFor = slices.Clone(a.Sensitive), slices.Clone(a.InterimArguments), slices.Clone(a.WaitingFor)
	c.Editors, c.EditorAliases, c.Terms.Reasons = slices.Clone(a.Editors), slices.Clone(a.EditorAliases), slices.Clone(a.Terms.Reasons)
	c.IdentityAliases, c.Notes = slices.Clone(a.IdentityAliases), slices.Clone(a.Notes)
	return &c
}

// Amount returns the action's amount, or nil if it has none.
func (a *Action) Amount() *api.Amount {
	if a.Currency == "" {
		return nil
	}
	return &api.Amount{Minor: a.AmountMinor, Currency: a.Currency}
}

// Rich reports whether the action has an output that is an mcpresult.Result.
func (a *Action) Rich() bool { return a.Terms.RichOutput && len(a.Output) > 0 }

// Answer returns the tool's output and, if an upstream's structured content says more than that, this too.
func (a *Action) Answer() (output, structured []byte) {
	if a.Rich() {
		return mcpresult.Parse(a.Output).Split()
	}
	return a.Output, nil
}

// Reviewed reports whether the action was ever sent to review.
func (a *Action) Reviewed() bool { return a.ParkedAt != 0 }

// Held reports whether the action is approved, and waits for a pause to be lifted.
func (a *Action) Held() bool { return a.Status == api.StatusApproved && a.RunBy == 0 }

// AwaitsStart reports whether the action is approved, and its agent, who runs it, is not asking to start it.
func (a *Action) AwaitsStart() bool {
	return a.Status == api.StatusApproved && a.Terms.ByAgent && a.Lease == ""
}

// Reported reports whether the action's outcome is its agent's word.
func (a *Action) Reported() bool {
	return a.Terms.ByAgent && a.StartedAt != 0 && a.DecidedBy == a.Agent
}

// Accepted reports whether the tool has taken the call on, and is still to finish it.
func (a *Action) Accepted() bool { return a.Status == api.StatusRunning && a.Code == api.CodeAccepted }

// IdempotencyKey returns the key of the action's call, or "" if that has not started.
func (a *Action) IdempotencyKey() string {
	if a.StartedAt == 0 {
		return ""
	}
	return cmp.Or(a.CallKey, a.ID+"-"+strconv.Itoa(a.Revision))
}

// Deadline returns the time on whichever of the two clocks is running, or zero.
func (a *Action) Deadline() Instant {
	switch a.Status {
	case api.StatusPending:
		return a.ReviewBy
	case api.StatusApproved:
		return a.RunBy
	default:
		return 0
	}
}

// Revision is the facts of one revision of an action, as reviewers saw them.
type Revision struct {
	ActionID  string `gorm:"primaryKey"`
	Number    int    `gorm:"primaryKey;autoIncrement:false"`
	Arguments []byte
	Facts     calls.Facts `gorm:"-"`
	// StoredFacts is set only on the way to and from the database.
	StoredFacts string `gorm:"column:facts"`
	ReadAt      Instant
	// Seal covers all of it, since people read more than the review digest covers.
	Seal string
}

// ActionTarget says that an action has read a target since it was last edited.
type ActionTarget struct {
	ActionID string `gorm:"primaryKey"`
	// Target is a digest of the key, and Label the key for people: masked, and cut to a sensible length.
	Target string `gorm:"primaryKey"`
	Label  string
	Locked bool
}

// Vote is one person's decision on one revision.
type Vote struct {
	ID           string
	ActionID     string
	Revision     int
	ReviewDigest string
	PersonID     string
	// Groups is what the voter belonged to at the time.
	Groups  []string `gorm:"column:group_names;serializer:canon"`
	Vote    api.Vote
	Comment string
	// AskedAt is when the revision was sent to review.
	AskedAt     Instant
	CastAt      Instant
	WithdrawnAt Instant
	// SignedInAt is when the voter had last proved who they are. It is zero for a token.
	SignedInAt Instant
	// Signature is the JSON of a passkey.VoteSignature, or empty.
	Signature string
	// FromSlack is true if it was cast there.
	FromSlack bool
	// Seats holds those that the approval fills, and Uncounted why the vote does not count, or is empty.
	// Both follow each tally, so the last check before the call fixes them.
	Seats     []api.Seat `gorm:"serializer:canon"`
	Uncounted api.Uncounted
	Seal      string
}

// Viewer lets an audience see an action.
type Viewer struct {
	ActionID string `gorm:"primaryKey"`
	Audience string `gorm:"primaryKey"`
	// Wanted is true while an approval from the audience would fill a seat.
	Wanted bool
}

// Tally counts an action towards one bucket of an `over` rule.
type Tally struct {
	ActionID     string `gorm:"primaryKey"`
	Per          string `gorm:"primaryKey"`
	Bucket       string
	AuthorizedAt Instant
}

// BucketTotal adds up the tallies of one slice of time whose actions count, and are alike.
type BucketTotal struct {
	Bucket string
	// Slice is the time of authorization without its lowest Shift bits.
	Shift, Slice            int64
	Currency, Tool, Profile string
	// High and Low are the sums of the amounts' high and low bits, since SQLite fails on a sum past 64.
	Count, High, Low int64
}

// Claim is an approved action's place in the queue for one target. At most one claim on a target is held.
type Claim struct {
	ActionID string `gorm:"primaryKey"`
	Target   string `gorm:"primaryKey"`
	Turn     Instant
	Held     bool
	// DuplicateOf names an unknown action that this one waited behind, and that had succeeded.
	DuplicateOf string
}
