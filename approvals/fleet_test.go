package approvals_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

const workspaceTools = `
  - {name: free, tools: [run_shell, write_file], decision: allow}
files: {}
commands: {allow: [echo]}`

// join starts one more worker, and waits for its report. leave stops it, and returns what it logged.
func (w *world) join(config executor.Config) (leave func() string) {
	var log strings.Builder
	before := w.workerRows()
	stop := w.run(w.workerWith(executor.New(config), frozen(), slog.New(slog.NewTextHandler(&log, nil))))
	testenv.Eventually(w.t, "the worker has reported", func() bool {
		return slices.ContainsFunc(w.workerRows(), func(id string) bool { return !slices.Contains(before, id) })
	})
	return func() string {
		stop()
		return log.String()
	}
}

func (w *world) workerRows() (ids []string) {
	testenv.Must(w.t, w.db.Read(w.ctx).Model(&models.Worker{}).Pluck("id", &ids).Error)
	return ids
}

func (w *world) warnings() string {
	readiness, err := w.Readiness(w.ctx, w.admin)
	testenv.Must(w.t, err)
	return fmt.Sprint(readiness.Problems)
}

func (w *world) offersCommands() bool {
	tools, err := w.Tools(w.ctx, w.bot, "")
	testenv.Must(w.t, err)
	return slices.ContainsFunc(tools, func(tool api.Tool) bool { return tool.Name == "run_shell" })
}

func TestAWorkerWithoutASandboxSaysWhy(t *testing.T) {
	testenv.Bubblewrap(t)
	onSQLite(t, func(t *testing.T, w *world) {
		echo := proposal("run_shell", `{"command": "echo hello"}`)
		w.publish(workspaceTools)
		testenv.True(t, w.offersCommands())

		leave := w.join(executor.Config{Workspaces: w.workspaces})
		testenv.Contains(t, w.warnings(), "Commands are off on", "this worker has no sandbox. Build it with one.")
		testenv.False(t, w.offersCommands())
		denied := w.is(w.await(w.submit(w.bot, echo), api.StatusDenied), api.StatusDenied, api.CodeToolNotAllowed)
		testenv.Equal(t, denied.Attempts, 0)

		w.join(executor.Config{Workspaces: w.workspaces, Sandbox: sandbox.Bubblewrap{}})
		testenv.True(t, w.offersCommands())
		testenv.Equal(t, strings.Count(leave(), "Commands are off on"), 1)
		testenv.Lacks(t, w.warnings(), "Commands are off")
		ran := w.await(w.submit(w.bot, echo), api.StatusSucceeded)
		testenv.Equal(t, string(ran.Output), `{"exit_code":0,"stderr":"","stdout":"hello\n"}`)
	})
}

func TestWorkersMustShareTheirWorkspaces(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		write, elsewhere := proposal("write_file", `{"path": "note", "content": "x"}`), t.TempDir()
		notes := func(folder string) int {
			found, err := filepath.Glob(filepath.Join(folder, "*", "note"))
			testenv.Must(t, err)
			return len(found)
		}
		w.publish(workspaceTools)
		w.join(executor.Config{Workspaces: w.workspaces})
		w.join(executor.Config{Workspaces: w.workspaces})
		testenv.Lacks(t, w.warnings(), "do not share")

		leave := w.join(executor.Config{Workspaces: elsewhere})
		testenv.Contains(t, w.warnings(), "do not share their workspaces", "TWOKEY_DATA_DIR")
		denied := w.is(w.await(w.submit(w.bot, write), api.StatusDenied), api.StatusDenied, api.CodeToolNotAllowed)
		testenv.Contains(t, describe.Message(denied), "do not share their storage")
		testenv.Equal(t, notes(w.workspaces)+notes(elsewhere), 0)
		testenv.Contains(t, leave(), "do not share their workspaces")

		// A worker that was killed leaves its row, which stops counting and is then removed.
		dbtest.Exec(t, w.db, `INSERT INTO workers (id, host, seen_at, sandbox_fault, sandbox_remedy, workspace_marker, workspace_fault)
			VALUES ('dead', 'gone', 1, '', '', 'another', '')`)
		testenv.Lacks(t, w.warnings(), "do not share")
		w.await(w.submit(w.bot, write), api.StatusSucceeded)
		testenv.Equal(t, notes(w.workspaces), 1)
		w.join(executor.Config{Workspaces: w.workspaces})
		testenv.False(t, slices.Contains(w.workerRows(), "dead"))
	})
}

func TestAWorkerChecksOnlyWhatThePolicyNeeds(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		file := filepath.Join(t.TempDir(), "file")
		testenv.Must(t, os.WriteFile(file, nil, 0o600))
		unfit := executor.Config{Workspaces: filepath.Join(file, "workspaces"), Secret: func(string) (string, bool) { return "set", true }}
		testenv.Equal(t, w.join(unfit)(), "")

		w.join(unfit)
		testenv.Lacks(t, w.warnings(), "workspaces", "sandbox")
		w.publish(workspaceTools)
		testenv.Eventually(t, "the worker has seen the new policy", func() bool { return strings.Contains(w.warnings(), "cannot keep workspaces") })
	})
}
