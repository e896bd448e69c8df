package calls

// Event is something about an action that people or programs can be told of.
type Event string

// The events. NeedsReview covers BackForReview, and Finished the two after it.
const (
	NeedsReview         Event = "needs_review"
	BackForReview       Event = "back_for_review"
	AboutToExpire       Event = "about_to_expire"
	Finished            Event = "finished"
	FailedAfterApproval Event = "failed_after_approval"
	OutcomeUnknown      Event = "outcome_unknown"
)
