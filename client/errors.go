package client

import (
	"errors"
	"fmt"

	"github.com/twokey/twokey/api"
)

// ErrUnconfirmed is in the error of a change that got no clear answer. Look before making it again.
var ErrUnconfirmed = errors.New("the request may have taken effect")

// InterruptedError means that the client lost sight of an action, which may exist and may still run.
// To go on, Wait for ActionID, or make the same submission with IdempotencyKey.
type InterruptedError struct {
	// ActionID is empty if the submission was never confirmed.
	ActionID string
	// IdempotencyKey is empty if the tool call's own id marks a repeat.
	IdempotencyKey string
	Err            error
}

func (e *InterruptedError) Error() string {
	switch {
	case e.ActionID != "":
		return fmt.Sprintf("stopped waiting for %s, which may still run: %v", e.ActionID, e.Err)
	case e.IdempotencyKey != "":
		return fmt.Sprintf("submit with the idempotency key %q: %v", e.IdempotencyKey, e.Err)
	}
	return fmt.Sprintf("submit the tool call: %v", e.Err)
}

func (e *InterruptedError) Unwrap() error { return e.Err }

// UnsuccessfulError is an action that ended denied, rejected, expired, cancelled, stale or failed. It is never an unknown one.
type UnsuccessfulError struct{ Action *api.Action }

func (e *UnsuccessfulError) Error() string {
	return fmt.Sprintf("%s ended %s: %s", e.Action.ID, e.Action.Status, e.Action.Message)
}

// UnknownOutcomeError is an action whose tool was called, and may or may not have taken effect. Do not submit it again.
// It is a type of its own so that code which handles failures cannot take it for one.
type UnknownOutcomeError struct{ Action *api.Action }

func (e *UnknownOutcomeError) Error() string {
	return fmt.Sprintf("the outcome of %s is unknown: %s", e.Action.ID, e.Action.Message)
}

// Outcome returns nil for an action that succeeded, and otherwise the error that [Client.Do] would. Use it after [Client.Wait].
func Outcome(action *api.Action) error {
	switch {
	case action.Status == api.StatusSucceeded:
		return nil
	case action.Status == api.StatusUnknown:
		return &UnknownOutcomeError{action}
	case !action.Done:
		return &InterruptedError{ActionID: action.ID, Err: fmt.Errorf("it is %s", action.Status)}
	}
	return &UnsuccessfulError{action}
}
