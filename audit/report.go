package audit

import (
	"fmt"

	"gorm.io/gorm"
)

// Report describes a log that verified.
type Report struct {
	// Sealed counts the events under the last checkpoint, and Unsealed those still waiting for one.
	Sealed, Unsealed int64
	// Checkpoint is the last signed note, or empty.
	Checkpoint string
	// Earlier is the size of the earlier checkpoint, if one was given.
	Earlier int64
}

// BrokenError is the first fault that verification found.
type BrokenError struct {
	// EventID is zero if the fault is not in an event that still exists.
	EventID int64
	Cause   string
}

func (e *BrokenError) Error() string {
	if e.EventID == 0 {
		return "the audit log is broken: " + e.Cause
	}
	return fmt.Sprintf("the audit log is broken at event %d: %s", e.EventID, e.Cause)
}

func broken(eventID int64, format string, args ...any) error {
	return &BrokenError{EventID: eventID, Cause: fmt.Sprintf(format, args...)}
}

// Checks are what a verification does besides recomputing the log.
type Checks struct {
	// Earlier is a checkpoint that was kept elsewhere, and that the log must extend. It may be nil.
	Earlier []byte
	// Rows holds other tables against the log, once that has verified, in the same snapshot. It may be nil.
	Rows func(view *gorm.DB) error
	// Progress may be nil.
	Progress Progress
}

// Progress is told now and then how far a verification has got with some kind of thing.
type Progress func(what string, done, total int64)

// Tell does nothing if no one listens.
func (p Progress) Tell(what string, done, total int64) {
	if p != nil {
		p(what, done, total)
	}
}

const eventsVerified = "events verified"
