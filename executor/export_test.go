package executor

import "github.com/twokey/twokey/policy"

// CheckOperands lets the jail be tested on a host that has no sandbox.
func (e *Executor) CheckOperands(workspace policy.Workspace, paths []string) error {
	return e.checkOperands(workspace, paths)
}
