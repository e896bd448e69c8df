package executor

import (
	"errors"

	"github.com/twokey/twokey/policy"
)

func (e *Executor) inspectFile(policy.File) (policy.Document, error) {
	return policy.Document{}, errors.ErrUnsupported
}

func (e *Executor) runFile(policy.File, string) Result { return Result{Outcome: NotSent} }
