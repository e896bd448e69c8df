package executor

import (
	"context"
	"errors"

	"github.com/twokey/twokey/policy"
)

func (e *Executor) inspectFetch(context.Context, policy.Fetch) error { return errors.ErrUnsupported }

func (e *Executor) runFetch(context.Context, policy.Fetch) Result { return Result{Outcome: NotSent} }
