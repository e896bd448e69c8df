package executor_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

func TestPrivateWorkspaceIsEmptyUntilItsFirstWrite(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	j.workspace = calls.Workspace{Private: "one"}
	before := j.tree()
	testenv.Equal(t, j.do(calls.ListDirectory, "/work", ""), `{"entries":[],"path":"/work"}`)
	j.approved(calls.WriteFile, "/work/a/b", "one")
	testenv.Equal(t, j.tree(), before)

	testenv.Equal(t, j.do(calls.WriteFile, "/work/a/b", "one"), `{"created":true,"path":"/work/a/b","size":3}`)
	testenv.Equal(t, j.do(calls.WriteFile, "/work/a/b", "é\n"), `{"created":false,"path":"/work/a/b","size":3}`)
	testenv.Equal(t, j.do(calls.ReadFile, "/work/a/b", ""), `"é\n"`)
	testenv.Equal(t, j.do(calls.ListDirectory, "/work/a", ""), `{"entries":[{"name":"b","size":3,"type":"file"}],"path":"/work/a"}`)
	j.workspace.Private = "two"
	j.refuses(calls.ReadFile, "/work/a/b", api.CodeTargetNotFound, executor.Refused, "/work/a/b does not exist")
	j.workspace.Private = "one"
	testenv.Equal(t, j.do(calls.DeleteFile, "/work/a/b", ""), `{"deleted":true,"path":"/work/a/b"}`)
	j.refuses(calls.DeleteFile, "/work/a/b", api.CodeTargetNotFound, executor.TargetChanged, "does not exist")
}

func TestWrongKindOfFileIsRefused(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	for _, op := range []calls.FileOp{calls.ReadFile, calls.WriteFile, calls.DeleteFile} {
		j.refuses(op, "/work", api.CodePolicyViolation, executor.Blocked, "is a folder")
		j.refuses(op, "/work/docs", api.CodePolicyViolation, executor.Blocked, "is a folder")
	}
	j.refuses(calls.ListDirectory, "/work/docs/a.txt", api.CodePolicyViolation, executor.Blocked, "Use read_file")
	j.refuses(calls.ListDirectory, "/work/none", api.CodeTargetNotFound, executor.Refused, "does not exist")
	for _, content := range []string{"caf\xe9", "a\x00b", strings.Repeat("\x80", 40)} {
		j.put("root/binary", content)
		j.refuses(calls.ReadFile, "/work/binary", api.CodePolicyViolation, executor.Blocked, "not UTF-8 text")
	}
}

func TestLongFileIsCutBetweenCharacters(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	for content, want := range map[string]string{
		"😀😀😀😀": "😀😀😀😀", "😀😀😀😀a": "😀😀😀😀", "😀😀😀😀😀": "😀😀😀😀", "a😀😀😀😀": "a😀😀😀", "abc😀😀😀😀": "abc😀😀😀",
	} {
		j.put("root/a", content)
		result := j.run(j.call(calls.ReadFile, "/work/a", ""))
		testenv.Equal(t, string(result.Output), `"`+want+`"`)
		testenv.Equal(t, result.Truncated, want != content)
	}
}

func TestListingMarksLinksHidesDeniedNamesAndIsCapped(t *testing.T) {
	t.Parallel()
	j := newTrapped(t)
	root := j.do(calls.ListDirectory, "/work", "")
	testenv.Contains(t, root, `{"name":"docs","type":"directory"},{"name":"hard","type":"hard_link"}`,
		`{"name":"out","type":"symlink"},{"name":"pipe","type":"special"}`)
	testenv.Lacks(t, root, ".env", "truncated")
	for i := range 1100 {
		j.put(fmt.Sprintf("root/many/%04d", i), "")
	}
	many := j.do(calls.ListDirectory, "/work/many", "")
	testenv.Contains(t, many, `[{"name":"0000"`, `{"name":"0999","size":0,"type":"file"}]`, `"truncated":true`)
	testenv.Equal(t, strings.Count(many, "name"), 1000)
}

func TestTargetHasTextOnlyIfItCanBeShown(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	etags := map[string]bool{}
	for _, c := range []struct{ content, want string }{
		{"absent", `{"exists":false,"size":0,"text":null}`},
		{"", `{"exists":true,"size":0,"text":""}`},
		{"hi", `{"exists":true,"size":2,"text":"hi"}`},
		{"\xff", `{"exists":true,"size":1,"text":null}`},
		{"0123456789abcdef-1", `{"exists":true,"size":18,"text":null}`},
		{"0123456789abcdef-2", `{"exists":true,"size":18,"text":null}`},
	} {
		if c.content != "absent" {
			j.put("root/a", c.content)
		}
		document, err := j.Inspect(t.Context(), j.call(calls.WriteFile, "/work/a", ""))
		testenv.Must(t, err)
		testenv.Equal(t, string(document.Body), c.want)
		testenv.False(t, etags[document.ETag])
		etags[document.ETag] = true
	}
	testenv.Must(t, os.Truncate(j.host("root/a"), 257<<20))
	_, err := j.Inspect(t.Context(), j.call(calls.DeleteFile, "/work/a", ""))
	j.refusal(err, api.CodePolicyViolation, "larger than 256 MiB")
}

func TestFileThatChangedAfterApprovalIsLeftAlone(t *testing.T) {
	t.Parallel()
	edit := func(j *jailed) { j.put("root/docs/a.txt", "edited") }
	remove := func(j *jailed) { testenv.Must(j.t, os.RemoveAll(j.host("root/docs"))) }
	for _, c := range []struct {
		op        calls.FileOp
		path      string
		meanwhile func(*jailed)
		want      executor.Outcome
	}{
		{calls.WriteFile, "/work/docs/a.txt", edit, executor.TargetChanged},
		{calls.WriteFile, "/work/docs/a.txt", remove, executor.TargetChanged},
		{calls.WriteFile, "/work/b", func(j *jailed) { j.put("root/b", "") }, executor.TargetChanged},
		{calls.WriteFile, "/work/b", func(j *jailed) { j.put("root/b", "mine") }, executor.Succeeded},
		{calls.WriteFile, "/work/b", func(j *jailed) { testenv.Must(j.t, os.Symlink("docs/a.txt", j.host("root/b"))) }, executor.Blocked},
		{calls.DeleteFile, "/work/docs/a.txt", edit, executor.TargetChanged},
		{calls.DeleteFile, "/work/docs/a.txt", remove, executor.TargetChanged},
	} {
		j := newJailed(t)
		call := j.approved(c.op, c.path, "mine")
		c.meanwhile(j)
		before := j.tree()
		testenv.Equal(t, j.run(call).Outcome, c.want)
		testenv.Equal(t, j.tree(), before)
	}
}

func TestWriteReplacesTheFileWholeAndKeepsItsMode(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	testenv.Must(t, os.Chmod(j.host("root/docs/a.txt"), 0o777|fs.ModeSetuid))
	reader, err := os.Open(j.host("root/docs/a.txt"))
	testenv.Must(t, err)
	defer func() { _ = reader.Close() }()
	want := j.tree()
	want["root/docs/a.txt"] = "new"

	j.do(calls.WriteFile, "/work/docs/a.txt", "new")
	testenv.Equal(t, j.tree(), want)
	old, err := reader.Stat()
	testenv.Must(t, err)
	testenv.Equal(t, old.Size(), int64(len("hello")))
	testenv.Equal(t, j.stat("root/docs/a.txt").Mode(), 0o777)
}

func (j *jailed) stat(name string) fs.FileInfo {
	info, err := os.Stat(j.host(name))
	testenv.Must(j.t, err)
	return info
}

func TestNewFilesBelongToTheOwnerOfTheirRoot(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root gives files away")
	}
	j := newJailed(t)
	testenv.Must(t, os.Chown(j.host("root"), 1234, 1234))
	testenv.Must(t, os.Chown(j.host("root/docs/a.txt"), 4321, 4321))
	j.do(calls.WriteFile, "/work/new/b", "x")
	j.do(calls.WriteFile, "/work/docs/a.txt", "x")
	j.workspace = calls.Workspace{Private: "one"}
	j.do(calls.WriteFile, "/work/c", "x")
	for name, owner := range map[string]uint32{
		"root/new": 1234, "root/new/b": 1234, "root/docs": 0, "root/docs/a.txt": 4321, "data/workspaces/one": 65534, "data/workspaces/one/c": 65534,
	} {
		stat := j.stat(name).Sys().(*syscall.Stat_t)
		testenv.Equal(t, []uint32{stat.Uid, stat.Gid}, []uint32{owner, owner})
	}
	testenv.Equal(t, j.stat("data/workspaces/one").Mode().Perm(), 0o700)
}

func TestWorkListsSeveralRootsAndIsNotWritable(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	j.put("second/b", "two")
	j.workspace.Roots = []calls.Root{{At: "/work/z", Host: j.host("root")}, {At: "/work/a", Host: j.host("second")}}
	testenv.Equal(t, j.do(calls.ListDirectory, "/work", ""), `{"entries":[{"name":"a","type":"directory"},{"name":"z","type":"directory"}],"path":"/work"}`)
	testenv.Equal(t, j.do(calls.ReadFile, "/work/a/b", ""), `"two"`)
	j.do(calls.WriteFile, "/work/z/c", "three")
	testenv.Equal(t, j.tree()["root/c"], "three")
	j.refuses(calls.WriteFile, "/work/ab", api.CodePolicyViolation, executor.Blocked, "cannot be written to")
	j.refuses(calls.WriteFile, "/work/a", api.CodePolicyViolation, executor.Blocked, "is a folder")
	j.refuses(calls.ReadFile, "/work/ab", api.CodeTargetNotFound, executor.Refused, "does not exist")
}

func TestRootMustExistApartFromTwokeysOwnFiles(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	j.put("data/inner/secret", "")
	for name, target := range map[string]string{"to-data": "data", "to-docs": "root/docs", "root/to-data": "../data"} {
		testenv.Must(t, os.Symlink(target, j.host(name)))
	}
	here, err := os.Getwd()
	testenv.Must(t, err)
	relative, err := filepath.Rel(here, j.host("root/docs/a.txt"))
	testenv.Must(t, err)
	for _, c := range []struct{ root, protected, reason string }{
		{"none", "", "missing"},
		{"root/docs/a.txt", "", "missing"},
		{"data", j.host("data"), "overlaps"},
		{".", j.host("data"), "overlaps"},
		{"to-data/inner", j.host("data"), "overlaps"},
		{"data/inner", j.host("to-data"), "overlaps"},
		{"root", j.host("to-docs/not-yet.yaml"), "overlaps"},
		{"root", j.host("root/to-data"), "overlaps"},
		{"root", relative, "overlaps"},
	} {
		j.Executor = executor.New(executor.Config{Protected: []string{c.protected}})
		j.workspace.Roots[0].Host = j.host(c.root)
		j.refuses(calls.WriteFile, "/work/b", api.CodePolicyError, executor.Blocked, c.reason)
		j.refusal(j.CheckOperands(j.workspace, nil), api.CodePolicyError, c.reason)
	}
}

func TestSystemErrorHoldsNoHostPath(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	j.put("data/workspaces", "a file where the folder should be")
	j.workspace = calls.Workspace{Private: "one"}
	call := j.call(calls.WriteFile, "/work/a", "x")
	_, err := j.Inspect(t.Context(), call)
	testenv.Equal(t, fmt.Sprint(err), "/work/a could not be used: not a directory")
	testenv.Equal(t, j.run(call), executor.Result{Outcome: executor.Refused, Cause: "the workspace could not be made: not a directory"})
}

func TestAWriteThatWouldOverfillAPrivateWorkspaceIsRefused(t *testing.T) {
	t.Parallel()
	j := newJailed(t)
	j.workspace = calls.Workspace{Private: "run", MaxBytes: 1 << 20}
	half := strings.Repeat("x", 1<<19)
	j.do(calls.WriteFile, "/work/a", half)
	late := j.approved(calls.WriteFile, "/work/late", half)
	j.do(calls.WriteFile, "/work/b", half)

	j.refuses(calls.WriteFile, "/work/c", api.CodePolicyViolation, executor.Blocked, "may hold 1048576 bytes")
	testenv.Equal(t, j.run(late).Outcome, executor.Blocked)
	j.do(calls.WriteFile, "/work/a", strings.ToUpper(half))
	j.do(calls.DeleteFile, "/work/b", "")
	j.do(calls.WriteFile, "/work/c", "room again")
}
