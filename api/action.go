// Package api holds the wire types and stable codes of Twokey's REST API.
package api

import (
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Status is where an action stands in its life.
type Status string

// The statuses of an action. Of those that are done, StatusUnknown can still change, and a Stripe refund can still fail.
const (
	StatusSubmitted Status = "submitted"
	StatusPending   Status = "pending"
	StatusApproved  Status = "approved"
	StatusRunning   Status = "running"
	StatusSucceeded Status = "succeeded"
	StatusFailed    Status = "failed"
	StatusUnknown   Status = "unknown"
	StatusDenied    Status = "denied"
	StatusRejected  Status = "rejected"
	StatusExpired   Status = "expired"
	StatusCancelled Status = "cancelled"
	StatusStale     Status = "stale"
)

// Statuses lists every status, the open ones first.
func Statuses() []Status {
	return []Status{
		StatusSubmitted, StatusPending, StatusApproved, StatusRunning,
		StatusSucceeded, StatusFailed, StatusUnknown, StatusDenied,
		StatusRejected, StatusExpired, StatusCancelled, StatusStale,
	}
}

// Done reports whether an agent should stop waiting for the action.
func (s Status) Done() bool {
	return !slices.Contains([]Status{StatusSubmitted, StatusPending, StatusApproved, StatusRunning}, s)
}

// Code says why an action has its status. A status with no code listed here is its own code.
type Code string

// Codes of a pending action.
const (
	CodeApprovalRequired Code = "approval_required"
	CodeTargetChanged    Code = "target_changed"
	CodeToolChanged      Code = "tool_changed"
	CodePolicyChanged    Code = "policy_changed"
	CodeEdited           Code = "edited"
	CodeLikelyDuplicate  Code = "likely_duplicate"
)

// Codes of a denied action.
const (
	CodeToolNotAllowed    Code = "tool_not_allowed"
	CodeInvalidArguments  Code = "invalid_arguments"
	CodeInvalidAmount     Code = "invalid_amount"
	CodeTargetNotFound    Code = "target_not_found"
	CodeNoApprover        Code = "no_approver"
	CodeRequirementFailed Code = "requirement_failed"
	CodePolicyViolation   Code = "policy_violation"
	CodePolicyError       Code = "policy_error"
	CodeActionChanged     Code = "action_changed"
	CodePaused            Code = "paused"
	CodeBudgetExhausted   Code = "budget_exhausted"
	CodeRunStopped        Code = "run_stopped"
	CodeRunRequired       Code = "run_required"
	CodeLoopDetected      Code = "loop_detected"
	CodeAlreadyRejected   Code = "already_rejected"
)

// Codes of a failed action.
const (
	CodeToolError         Code = "tool_error"
	CodeToolUnreachable   Code = "tool_unreachable"
	CodeTargetUnavailable Code = "target_unavailable"
	CodeResolved          Code = "resolved"
)

// Codes of an action that succeeded. CodeAccepted is also that of a running one that Twokey is following,
// and CodeReconciled that of one that a look-up found to have failed.
const (
	CodeAccepted       Code = "accepted"
	CodeReconciled     Code = "reconciled"
	CodeOutputWithheld Code = "output_withheld"
	CodeRefundPending  Code = "refund_pending"
)

// Codes of an expired action.
const (
	CodeReviewExpired    Code = "review_expired"
	CodeRunWindowExpired Code = "run_window_expired"
)

// RunByAgent is the RunBy of a tool that the agent runs itself, once Twokey has let it start.
const RunByAgent = "agent"

// Amount is money in a currency's smallest unit.
type Amount struct {
	Minor    int64  `json:"minor"`
	Currency string `json:"currency"`
}

// Approvals counts the people an action needs, and those it has.
type Approvals struct {
	Needed int `json:"needed"`
	Given  int `json:"given"`
}

// Action is one proposed tool call and what has become of it.
type Action struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	Done   bool   `json:"done"`
	Code   Code   `json:"code"`
	// Message is written for the model: what happened, why, and whether to try again.
	Message string `json:"message"`

	Agent      string         `json:"agent"`
	Run        string         `json:"run"`
	OnBehalfOf string         `json:"on_behalf_of"`
	Tool       string         `json:"tool"`
	Arguments  jsontext.Value `json:"arguments"`
	Reason     string         `json:"reason"`
	// OnBehalfOfVerified is true if OnBehalfOf is from the person's OAuth access token, and not the agent's word.
	OnBehalfOfVerified bool `json:"on_behalf_of_verified,omitzero"`
	// RunBy is RunByAgent, once the policy has been asked, or empty if Twokey runs the tool.
	RunBy string `json:"run_by,omitzero"`
	// MustReport is true if that tool has an amount or is irreversible. The agent then reports a failure only if it certainly had no effect.
	MustReport bool `json:"must_report,omitzero"`
	// OriginalArguments is what the agent proposed, if reviewers have edited it. Arguments is what runs.
	OriginalArguments jsontext.Value `json:"original_arguments,omitzero"`
	EditedBy          []string       `json:"edited_by,omitempty"`

	Summary       string    `json:"summary"`
	Amount        *Amount   `json:"amount"`
	Rules         []string  `json:"rules"`
	PolicyVersion string    `json:"policy_version"`
	Approvals     Approvals `json:"approvals"`
	Revision      int       `json:"revision"`
	ActionDigest  string    `json:"action_digest"`
	TargetDigest  string    `json:"target_digest"`
	ReviewDigest  string    `json:"review_digest"`
	// BlockedBy names the action that must finish with a shared target before this one may run.
	BlockedBy string `json:"blocked_by,omitzero"`
	// DuplicateOf names an earlier action that this one may repeat.
	DuplicateOf string `json:"duplicate_of,omitzero"`
	// Replayed is true if the call was not made again, and this is the result of an earlier one with its id.
	Replayed bool `json:"replayed,omitzero"`

	RunID string `json:"run_id,omitzero"`
	// Budget is what the run has left as of this reply, if it has limits.
	Budget *Budget `json:"budget,omitzero"`
	// Completed is what the run did get done, if the action was denied for want of budget.
	Completed []Step `json:"completed,omitzero"`
	// Grant names the standing approval that let it through.
	Grant string `json:"grant,omitzero"`
	// GrantOffer is the widest grant that a reviewer may give with an approval of it.
	GrantOffer GrantScope `json:"grant_offer,omitzero"`
	// Untrusted is true if the run had read untrusted content before it proposed this.
	Untrusted bool      `json:"untrusted,omitzero"`
	Findings  []Finding `json:"findings,omitempty"`
	// Questions holds those that reviewers have asked, and the agent can still answer.
	Questions []Note `json:"questions,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is the deadline to decide while pending, and to run while approved.
	ExpiresAt  *time.Time `json:"expires_at"`
	FinishedAt *time.Time `json:"finished_at"`
	ReviewURL  string     `json:"review_url"`

	// Output is the tool's answer: as it came if it is JSON, and otherwise as a string.
	// That of a network tool is always a string, wrapped in <untrusted_content>.
	Output          jsontext.Value `json:"output"`
	OutputTruncated bool           `json:"output_truncated,omitzero"`
	// StructuredOutput is an upstream's structured content, where that says more than Output. It is wrapped as Output is.
	StructuredOutput jsontext.Value `json:"structured_output,omitzero"`
	// CallFormat and CallID are those of a raw tool call. Once that is done,
	// ToolResult is the message to append to the conversation.
	CallFormat Format         `json:"call_format,omitzero"`
	CallID     string         `json:"call_id,omitzero"`
	ToolResult jsontext.Value `json:"tool_result,omitzero"`
	// IdempotencyKey is the key that the call was sent with, by which the tool's records know it.
	IdempotencyKey string `json:"idempotency_key,omitzero"`
	// Reference is the tool's own id for what it did.
	Reference string `json:"reference,omitzero"`
	// Erased is true once the arguments, summary, comments and output have been removed.
	Erased bool `json:"erased,omitzero"`
}

// Seat is a place that an approval fills in one rule.
type Seat struct {
	Rule string `json:"rule"`
	// Group is empty for a seat that any reviewer may fill, and an address for one person's.
	Group string `json:"group"`
	// Escalated is true if only the rule's escalation gave the voter the seat.
	Escalated bool `json:"escalated,omitzero"`
}

// Uncounted says why a vote does not count.
type Uncounted string

// The reasons why a vote does not count.
const (
	// UncountedWithdrawn is for an approval that its voter took back.
	UncountedWithdrawn Uncounted = "withdrawn"
	// UncountedVoided is for a vote on a revision that an edit or a change has replaced.
	UncountedVoided Uncounted = "voided"
	// UncountedVoterDisabled is for an approval whose voter was disabled, reset or unlinked before the action ran.
	UncountedVoterDisabled Uncounted = "voter_disabled"
	// UncountedSeatGone is for an approval whose voter lost the role or group that it needed, or whose seat someone else holds.
	UncountedSeatGone Uncounted = "seat_gone"
	// UncountedSignInTooOld is for an approval that a newer policy would have refused without a more recent sign-in.
	UncountedSignInTooOld Uncounted = "sign_in_too_old"
	// UncountedPasskeyRequired is for an approval that needs a signature, and has none by a passkey that its voter still holds.
	UncountedPasskeyRequired Uncounted = "passkey_required"
	// UncountedSlackNotAllowed is for an approval from Slack, of an action that a newer policy does not let be decided there.
	UncountedSlackNotAllowed Uncounted = "slack_not_allowed"
)

// RequestAgent is the Agent of an admin's request to change Twokey itself. No agent can bear this name.
const RequestAgent = "(admin)"
