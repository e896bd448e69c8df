package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"testing"
)

// NodeVariable names a Node.js of version 22 or later, where the one on the PATH is older.
const NodeVariable = "TWOKEY_TEST_NODE"

// Node22 returns a Node.js of version 22 or later, or skips the test.
func Node22(t testing.TB) string {
	t.Helper()
	node := cmp.Or(os.Getenv(NodeVariable), "node")
	if exec.CommandContext(t.Context(), node, "-e", "process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)").Run() != nil {
		Missing(t, "Node.js 22")
	}
	return node
}
