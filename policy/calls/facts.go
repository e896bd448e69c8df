package calls

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

// Facts is all that a reviewer is shown, and all that is needed to run the action.
type Facts struct {
	Summary      string      `json:"summary"`
	Consequence  string      `json:"consequence"`
	Irreversible bool        `json:"irreversible"`
	Amount       *api.Amount `json:"amount"`
	Labelled     []Fact      `json:"labelled,omitempty"`
	Targets      []Target    `json:"targets"`
	Call         Call        `json:"call"`
}

// Currency returns that of the amount, or "".
func (f Facts) Currency() string {
	if f.Amount == nil {
		return ""
	}
	return f.Amount.Currency
}

// MustReport reports whether the agent runs the tool itself, and it matters whether it did.
func (f Facts) MustReport() bool {
	return f.Call.ByAgent && !f.Call.ReadOnly && (f.Amount != nil || f.Irreversible)
}

// Fact is a labelled value that the card shows first.
type Fact struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

// Target is one document that an action depends on.
type Target struct {
	Name string `json:"name"`
	// Key is what the document is known by across actions and tools.
	Key string `json:"key"`
	// Lock is true if writes to the target take turns.
	Lock     bool           `json:"lock"`
	Document jsontext.Value `json:"document"`
	// Watched holds the value of each watch entry. It is nil if the whole document is watched.
	Watched map[string]jsontext.Value `json:"watched,omitzero"`
	// Source is a digest of the request that read it.
	Source string `json:"source"`
}

// State returns what of the target a change to which voids an approval.
func (t Target) State() jsontext.Value {
	if t.Watched == nil {
		return t.Document
	}
	return canon.Marshal(t.Watched)
}

// Document is a target as its owner returned it.
type Document struct {
	// Body is canonical JSON.
	Body jsontext.Value
	ETag string
}

// ErrTargetNotFound is what a Reader returns for a target that does not exist.
var ErrTargetNotFound = errors.New("target not found")

// Reason is a matching rule's explanation.
type Reason struct {
	Rule    string `json:"rule"`
	Message string `json:"message"`
}

// GrantOffer is the most that a reviewer may grant with an approval. The zero GrantOffer is nothing.
type GrantOffer struct {
	Scope         api.GrantScope `json:"scope"`
	ExpiresMillis int64          `json:"expires_ms"`
}

// Covers reports whether a grant of that scope is within the offer.
func (o GrantOffer) Covers(scope api.GrantScope) bool {
	return (scope == api.GrantCall && o.Scope != "") || (scope == api.GrantTool && o.Scope == api.GrantTool)
}

// Expires is how long a grant lasts.
func (o GrantOffer) Expires() time.Duration { return time.Duration(o.ExpiresMillis) * time.Millisecond }

// Refusal is policy's answer when an action cannot even be put to the rules.
type Refusal struct {
	Code api.Code
	// Reason is written for the model.
	Reason string
	// Plain is for a person, where Reason speaks of the schema.
	Plain string
	// Facts holds what was read, and no call, if one of the tool's checks refused that.
	Facts *Facts
	// Trouble is set if the refusal stands in for an answer that could not be had, and that another try may get.
	Trouble error
}

func (r *Refusal) Error() string { return r.Reason }

func (r *Refusal) Unwrap() error { return r.Trouble }

// Refusef returns a *Refusal.
func Refusef(code api.Code, format string, args ...any) error {
	return &Refusal{Code: code, Reason: fmt.Sprintf(format, args...)}
}

// Violationf returns a *Refusal for a call that the policy forbids.
func Violationf(format string, args ...any) error {
	return Refusef(api.CodePolicyViolation, format, args...)
}

// Unreadable returns a *Refusal for arguments that cannot be decoded.
func Unreadable(err error) error {
	return Refusef(api.CodeInvalidArguments, "The arguments cannot be read: %v.", err)
}

// Event is something about an action that people or programs can be told of.
type Event string

// The events. NeedsReview and Finished each cover the two after them.
const (
	NeedsReview         Event = "needs_review"
	BackForReview       Event = "back_for_review"
	Escalated           Event = "escalated"
	AboutToExpire       Event = "about_to_expire"
	Finished            Event = "finished"
	FailedAfterApproval Event = "failed_after_approval"
	OutcomeUnknown      Event = "outcome_unknown"
)
