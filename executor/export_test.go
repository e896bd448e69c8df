package executor

import "github.com/twokey/twokey/policy/calls"

// CheckOperands lets the jail be tested on a host that has no sandbox.
func (e *Executor) CheckOperands(workspace calls.Workspace, paths []string) error {
	return e.checkOperands(workspace, paths)
}
