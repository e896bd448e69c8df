package executor

import (
	"context"
	"errors"

	"github.com/twokey/twokey/policy"
)

func (e *Executor) inspectCommand(policy.Command) error { return errors.ErrUnsupported }

func (e *Executor) runCommand(context.Context, policy.Command) Result {
	return Result{Outcome: NotSent}
}
