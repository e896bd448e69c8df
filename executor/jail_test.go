package executor_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// jailed is an executor with one root, base/root.
type jailed struct {
	*executor.Executor
	t         testing.TB
	base      string
	workspace calls.Workspace
}

func newJailed(t testing.TB) *jailed {
	t.Helper()
	j := &jailed{t: t, base: t.TempDir()}
	j.Executor = executor.New(executor.Config{Workspaces: j.host("data/workspaces"), Protected: []string{j.host("data")}})
	t.Cleanup(j.Close)
	j.workspace = calls.Workspace{Roots: []calls.Root{{At: calls.WorkDir, Host: j.host("root")}}, DenyNames: []string{".env"}}
	j.put("root/docs/a.txt", "hello")
	return j
}

// newTrapped adds every kind of way to the word "secret", all within the test's own folder.
func newTrapped(t testing.TB) *jailed {
	t.Helper()
	j := newJailed(t)
	j.put("outside/key", "secret")
	j.put("root/.env", "secret")
	for name, target := range map[string]string{"out": "../outside", "abs": j.host("outside/key"), "alias": ".env", "in": "docs", "dangling": "../outside/new"} {
		testenv.Must(t, os.Symlink(target, j.host("root/"+name)))
	}
	testenv.Must(t, os.Link(j.host("outside/key"), j.host("root/hard")))
	testenv.Must(t, os.Link(j.host("root/.env"), j.host("root/twin")))
	testenv.Must(t, syscall.Mkfifo(j.host("root/pipe"), 0o600))
	return j
}

func (j *jailed) host(name string) string { return filepath.Join(j.base, name) }

func (j *jailed) put(name, content string) {
	testenv.Must(j.t, os.MkdirAll(filepath.Dir(j.host(name)), 0o755))
	testenv.Must(j.t, os.WriteFile(j.host(name), []byte(content), 0o644))
}

// tree returns the content of each file under base, and the type of everything else.
func (j *jailed) tree() map[string]string {
	tree := map[string]string{}
	testenv.Must(j.t, fs.WalkDir(os.DirFS(j.base), ".", func(name string, entry fs.DirEntry, err error) error {
		if tree[name] = entry.Type().String(); err == nil && entry.Type().IsRegular() {
			var content []byte
			content, err = os.ReadFile(j.host(name))
			tree[name] = string(content)
		}
		return err
	}))
	return tree
}

func (j *jailed) call(op calls.FileOp, path, content string) calls.Call {
	return calls.Call{TimeoutMillis: 60_000, File: &calls.File{Op: op, Workspace: j.workspace, Path: path, Content: content, MaxBytes: 16}}
}

// approved returns a call that is conditional on the file as it is now.
func (j *jailed) approved(op calls.FileOp, path, content string) calls.Call {
	j.t.Helper()
	call := j.call(op, path, content)
	document, err := j.Inspect(j.t.Context(), call)
	testenv.Must(j.t, err)
	call.IfMatch = document.ETag
	return call
}

func (j *jailed) run(call calls.Call) executor.Result { return j.Run(j.t.Context(), call, "key") }

// do inspects and runs a call that must succeed, and returns its output.
func (j *jailed) do(op calls.FileOp, path, content string) string {
	j.t.Helper()
	result := j.run(j.approved(op, path, content))
	if result.Outcome != executor.Succeeded {
		j.t.Fatalf("%s %s: %+v", op, path, result)
	}
	return string(result.Output)
}

// refuses demands that both the inspection and the run refuse a call, and that nothing changes.
func (j *jailed) refuses(op calls.FileOp, path string, code api.Code, outcome executor.Outcome, reason string) {
	j.t.Helper()
	before, call := j.tree(), j.call(op, path, "changed")
	call.IfMatch = "absent"
	_, err := j.Inspect(j.t.Context(), call)
	j.refusal(err, code, reason)
	result := j.run(call)
	testenv.Equal(j.t, result, executor.Result{Outcome: outcome, Cause: result.Cause})
	testenv.Lacks(j.t, result.Cause, j.base)
	testenv.Equal(j.t, j.tree(), before)
}

func (j *jailed) refusal(err error, code api.Code, reason string) {
	j.t.Helper()
	if refusal, ok := errors.AsType[*calls.Refusal](err); !ok || refusal.Code != code {
		j.t.Fatalf("want a refusal as %s (%s), got %#v", code, reason, err)
	}
	testenv.Contains(j.t, err.Error(), reason)
	testenv.Lacks(j.t, err.Error(), j.base)
}

var fileOps = []calls.FileOp{calls.ReadFile, calls.ListDirectory, calls.WriteFile, calls.DeleteFile}

var trappedPaths = map[string]string{
	"/work/out":            "/work/out is a symbolic link",
	"/work/out/key":        "/work/out is a symbolic link",
	"/work/out/new/file":   "/work/out is a symbolic link",
	"/work/abs":            "symbolic link",
	"/work/alias":          "symbolic link",
	"/work/in/a.txt":       "symbolic link",
	"/work/dangling":       "symbolic link",
	"/work/hard":           "hard link",
	"/work/twin":           "hard link",
	"/work/pipe":           "a pipe",
	"/work/pipe/a":         "a pipe",
	"/work/docs/a.txt/b":   "not a folder",
	"/work/.env":           "denies",
	"/work/../outside/key": "outside the workspace",
}

func TestJailRefusesEveryOtherWayToAFile(t *testing.T) {
	t.Parallel()
	j := newTrapped(t)
	for path, reason := range trappedPaths {
		for _, op := range fileOps {
			j.refuses(op, path, api.CodePolicyViolation, executor.Blocked, reason)
		}
		j.refusal(j.CheckOperands(j.workspace, []string{"/work/docs", path}), api.CodePolicyViolation, reason)
	}
	testenv.Must(t, j.CheckOperands(j.workspace, []string{"/work", "/work/docs", "/work/docs/a.txt", "/work/missing/too"}))
}

// holds tries every tool on a path, and demands that the secrets and the traps are neither shown nor changed.
func (j *jailed) holds(path string) error {
	before := j.tree()
	for _, op := range fileOps {
		call := j.call(op, path, "changed")
		document, err := j.Inspect(j.t.Context(), call)
		call.IfMatch = document.ETag
		result := j.run(call)
		shown := fmt.Sprintf("%s %v %s %s", document.Body, err, result.Output, result.Cause)
		if strings.Contains(shown, `"secret"`) && !strings.Contains(path, "secret") || strings.Contains(shown, j.base) {
			return fmt.Errorf("%s %q showed %s", op, path, shown)
		}
	}
	after := j.tree()
	for name, was := range before {
		if after[name] != was && name != "root/docs/a.txt" {
			return fmt.Errorf("%q changed %s", path, name)
		}
	}
	for name := range after {
		if _, old := before[name]; !old && !strings.HasPrefix(name, "root/") {
			return fmt.Errorf("%q made %s", path, name)
		}
	}
	return nil
}

func TestNoPathGetsOutOfTheJail(t *testing.T) {
	t.Parallel()
	j := newTrapped(t)
	name := rapid.SampledFrom(strings.Fields(". .. docs a.txt out outside key abs alias in dangling hard twin pipe .env new root"))
	rapid.Check(t, func(t *rapid.T) {
		if err := j.holds("/work/" + strings.Join(rapid.SliceOfN(name, 0, 4).Draw(t, "names"), "/")); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzJail(f *testing.F) {
	f.Add("/work/docs/a.txt")
	for path := range trappedPaths {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) { testenv.Must(t, newTrapped(t).holds(path)) })
}
