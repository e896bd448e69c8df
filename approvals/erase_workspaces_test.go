package approvals_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

const allowWrites = usualRules + `
  - {name: writes, tools: [write_file], decision: allow}
files: {}`

func (w *world) writeFile(run, name string) *models.Action {
	w.t.Helper()
	submission := proposal("write_file", fmt.Sprintf(`{"path": %q, "content": "text"}`, name))
	submission.Run = run
	return w.is(w.propose(submission), api.StatusSucceeded)
}

// filesIn returns the sorted names of the regular files at any depth of a folder.
func filesIn(folder string) (names []string) {
	_ = fs.WalkDir(os.DirFS(folder), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() { // A worker may be removing what has just been listed.
			names = append(names, entry.Name())
		}
		return nil
	})
	slices.Sort(names)
	return names
}

// filesLeft removes the workspaces that are due, and returns the files of the others.
func (w *world) filesLeft() []string {
	w.t.Helper()
	testenv.Must(w.t, w.EraseWorkspaces(w.ctx, executor.PrivateFolders(w.workspaces)))
	return filesIn(w.workspaces)
}

func (w *world) keepErasingWorkspaces(worker *testWorker) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	wait := w.background(func() error { return worker.KeepErasingWorkspaces(ctx) })
	w.t.Cleanup(cancel)
	return func() {
		cancel()
		testenv.Must(w.t, wait())
	}
}

func TestAPrivateWorkspaceGoesWithItsLastAction(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowWrites)
		refund := refundOf("a", small)
		refund.Run = "one"
		first, last := w.writeFile("one", "a/first"), w.propose(refund)
		w.writeFile("two", "other")
		own := []*models.Action{w.writeFile("", "own-1"), w.writeFile("", "own-2")}
		w.refund("b", small)

		w.erase(first, own[0])
		testenv.Equal(t, w.filesLeft(), []string{"first", "other", "own-1", "own-2"})
		w.erase(last, own[1])
		testenv.Equal(t, w.filesLeft(), []string{"other"})

		// A run that has no task can go on, and what it writes then is not taken by an earlier erasure.
		w.erase(last)
		again := w.writeFile("one", "again")
		testenv.Equal(t, w.filesLeft(), []string{"again", "other"})
		w.erase(again)
		testenv.Equal(t, w.filesLeft(), []string{"other"})
		testenv.Must(t, w.reconcile())
	})
}

func TestAPersonsWorkspaceGoesWithTheirOwnLastAction(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowWrites)
		w.writeFile("", "agent")
		written := map[string]*models.Action{}
		for _, name := range []string{"ann", "bo"} {
			w.bot.Token.Identity, w.bot.Token.OnBehalfOf = models.IdentityOf("https://id.example", name), name
			written[name] = w.writeFile("", name)
		}
		w.erase(written["ann"])
		testenv.Equal(t, w.filesLeft(), []string{"agent", "bo"})
		testenv.Must(t, w.reconcile())
	})
}

func TestErasingNeverReachesARoot(t *testing.T) {
	onSQLite(t, func(t *testing.T, w *world) {
		root := t.TempDir()
		w.publish(allowWrites)
		private := w.writeFile("one", "private")
		files, err := filepath.Glob(filepath.Join(w.workspaces, "*", "private"))
		testenv.Must(t, err)
		testenv.Must(t, os.Symlink(root, files[0]+"-link"))
		w.publish(allowWrites, edit{`support: {tools: ["*"]}`, `support: {tools: ["*"], roots: "` + root + `"}`})
		w.erase(private, w.writeFile("one", "shared"), w.writeFile("", "shared-too"))
		testenv.Equal(t, w.filesLeft(), nil)
		testenv.Equal(t, filesIn(root), []string{"shared", "shared-too"})
	})
}

func TestRetentionRemovesWorkspaces(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowWrites)
		old := w.writeFile("old", "old")
		w.writeFile("recent", "recent")
		w.set(old, "finished_at", old.FinishedAt.Add(-2*time.Hour))
		timing := frozen()
		timing.Retention = time.Hour
		worker := w.newWorker(timing)
		defer w.run(worker)()
		defer w.keepErasingWorkspaces(worker)()
		testenv.Eventually(t, "only the recent file is left", func() bool { return slices.Equal(filesIn(w.workspaces), []string{"recent"}) })
	})
}

func TestAWorkerWithOtherStorageLeavesAnErasureToTheOneThatHasTheFiles(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(allowWrites)
		written, held := w.writeFile("one", "file"), w.workspaces
		defer w.run(w.worker)()
		w.workspaces = t.TempDir()
		testenv.Must(t, os.CopyFS(w.workspaces, os.DirFS(held)))
		testenv.Must(t, os.Remove(filepath.Join(w.workspaces, ".marker")))
		w.erase(written)

		stop := w.keepErasingWorkspaces(w.newWorker(frozen()))
		testenv.Eventually(t, "the copy is gone", func() bool { return filesIn(w.workspaces) == nil })
		stop()
		testenv.Equal(t, filesIn(held), []string{"file"})
		defer w.keepErasingWorkspaces(w.worker)()
		testenv.Eventually(t, "the file is gone", func() bool { return filesIn(held) == nil })
	})
}
