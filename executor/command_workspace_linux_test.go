package executor_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// sh runs a script that must succeed, and returns what it printed.
func (s *sandboxed) sh(script string) string {
	s.Helper()
	got := s.run("sh", "-c", script)
	if got.Outcome != executor.Succeeded {
		s.Fatalf("%s: %s", got.Cause, got.Output)
	}
	return got.Stdout
}

func TestDeniedNamesAreHiddenFromCommands(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.sh(`mkdir -p app/deep .ssh; echo KEY=sample >.env.example; echo KEY=code >app/main.go
		for f in .env app/deep/.ENV.local .ssh/id 'app/--bind x.pem'; do echo KEY=secret >"$f"; done
		ln .env twin; ln .ssh/id app/twin; ln -s .env alias; ln -s /nowhere .env.link`)
	s.command.Workspace.DenyNames = []string{".env", ".env.*", ".ssh", "*.pem", "!*.example"}

	testenv.Equal(t, s.sh(`grep -r KEY . | sort`), "./.env.example:KEY=sample\n./app/main.go:KEY=code\n")
	testenv.Equal(t, s.run("grep", "-r", "KEY", ".").Outcome, executor.Succeeded)
	testenv.Equal(t, s.sh(`cat alias; echo gone >.env; touch .ssh/new; mv .env a; ln .env b; cp .env c; mv .ssh d; rm -f .env
		mv app moved; cat a b c d/id moved/deep/.ENV.local; true`), "")
	testenv.Equal(t, s.sh(`grep -rl secret .; true`), "")

	s.command.Workspace.DenyNames = nil
	testenv.Equal(t, s.sh(`cat .env moved/deep/.ENV.local .ssh/*`), strings.Repeat("KEY=secret\n", 3))
}

func TestDeniedNamesAreHiddenInEveryRoot(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.command.Workspace.Roots = []calls.Root{{At: "/work/a", Host: s.work}, {At: "/work/b", Host: commandFolder(t)}}
	s.sh(`echo KEY | tee a/.env b/.env b/plain`)
	s.command.Workspace.DenyNames = []string{".env"}
	testenv.Equal(t, s.sh(`grep -rl KEY .`), "./b/plain\n")
}

func TestAFolderThatCannotBeListedOrEnteredHidesItsSecretsToo(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.sh(`mkdir unlisted closed; echo secret | tee unlisted/.env closed/.env; chmod 300 unlisted; chmod 0 closed`)
	// This one is root's own if the tests run as root, and then not even bubblewrap may enter it.
	testenv.Must(t, os.Mkdir(filepath.Join(s.work, "others"), 0o700))
	testenv.Must(t, os.WriteFile(filepath.Join(s.work, "others", ".env"), []byte("secret"), 0o644))
	t.Cleanup(func() {
		for _, name := range []string{"unlisted", "closed"} {
			testenv.Must(t, os.Chmod(filepath.Join(s.work, name), 0o700))
		}
	})
	s.command.Workspace.DenyNames = []string{".env"}
	testenv.Equal(t, s.sh(`chmod 700 closed; cat unlisted/.env closed/.env others/.env; echo ran`), "ran\n")
}

func TestOnlyGitSeesADeniedRepository(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.command.Limits.MemoryBytes = 1 << 30
	s.sh(`git init -q . && git config remote.origin.url https://KEY@git.example && echo KEY >.env && touch new && git add .env`)
	s.command.Workspace.DenyNames = []string{".git", ".env"}
	testenv.Contains(t, s.run("git", "status", "--short").Stdout, "?? new")
	testenv.Equal(t, s.run("git", "grep", "KEY").Stdout, "")
	testenv.Equal(t, s.run("git", "add", ".env").Outcome, executor.Failed) // It must not be staged as emptied.
	testenv.Equal(t, s.sh(`grep -r KEY .; true`), "")
}

func TestACommandIsRefusedWhereTooMuchWouldHaveToBeHidden(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.sh(`for n in $(seq 1000); do echo secret >$n.pem; done`)
	s.command.Workspace.DenyNames = []string{"*.pem"}
	testenv.Equal(t, s.sh(`grep -r secret .; touch one-more.pem`), "")
	got := s.run("touch", "ran")
	testenv.Equal(t, got.Outcome, executor.Blocked)
	testenv.Contains(t, got.Cause, "more than 1000 files and folders")
	testenv.False(t, s.wrote("ran"))
}

// private gives the commands a private workspace that may hold 1 MiB.
func (s *sandboxed) private() *sandboxed {
	s.config.Workspaces, s.work = s.work, filepath.Join(s.work, "run")
	s.command.Workspace = calls.Workspace{Private: "run", MaxBytes: 1 << 20}
	return s
}

func TestACommandThatFillsItsWorkspaceIsEndedAndTheNextRefused(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"with bytes":          `for n in 1 2 3; do head -c 500000 /dev/zero >all/$n; done`,
		"with empty files":    `cd all; touch $(seq 300)`,
		"under a denied name": `mkdir all/.env; head -c 1500000 /dev/zero >all/.env/big`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSandboxed(t).private()
			s.command.Workspace.DenyNames = []string{".env"}
			got := s.run("sh", "-c", "mkdir all; "+script+"; sleep 120")
			testenv.Equal(t, got.Outcome, executor.Failed)
			testenv.Contains(t, got.Cause, "the workspace passed its limit of 1048576 bytes")

			_, err := executor.New(s.config).Inspect(t.Context(), s.call("touch", "ran"))
			(&jailed{t: t, base: s.work}).refusal(err, api.CodePolicyViolation, "The workspace is full")
			testenv.Equal(t, s.run("touch", "ran").Outcome, executor.Blocked)
			testenv.False(t, s.wrote("ran"))

			s.command.Workspace.DenyNames = nil
			testenv.Equal(t, s.run("rm", "-r", "all").Outcome, executor.Succeeded)
			s.sh("touch ran")
		})
	}
}

func TestFilesInAClosedFolderStillCountAndAreStillRemoved(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t).private()
	s.run("sh", "-c", `mkdir closed; exec 3>closed/big; chmod 0 closed; head -c 1500000 /dev/zero >&3`)
	testenv.Contains(t, s.run("touch", "ran").Cause, "The workspace is full")

	testenv.Must(t, os.Chmod(filepath.Join(s.work, "closed"), 0))
	folders := executor.PrivateFolders(s.config.Workspaces)
	testenv.Must(t, folders.Discard("run"))
	testenv.Must(t, folders.Purge())
	left, err := filepath.Glob(filepath.Join(s.config.Workspaces, "*", "*"))
	testenv.Must(t, err)
	testenv.Equal(t, left, nil)
}

func TestOnlyWhatACommandAddsToARootCounts(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.sh(`head -c 1500000 /dev/zero >checkout`)
	s.command.Workspace.MaxBytes = 1 << 20
	s.sh(`touch small; sleep 0.3`)
	got := s.run("sh", "-c", `cp checkout copy; sleep 120`)
	testenv.Equal(t, got.Outcome, executor.Failed)
	testenv.Contains(t, got.Cause, "it added more than 1048576 bytes")
}

func TestSpaceIsTakenOnlyByWritingIt(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	testenv.Contains(t, s.run("fallocate", "--length", "1M", "at-once").Stderr, "not supported")
	testenv.Equal(t, s.sh(`fallocate --posix --length 1M written && wc -c <written`), "1048576\n")
}

// The test runs itself again where a small file system is mounted.
func TestWorkspacesLeaveRoomOnTheDisk(t *testing.T) {
	t.Parallel()
	testenv.Bubblewrap(t)
	const variable, size = "TWOKEY_TEST_SMALL_DISK", 20 << 20
	disk := os.Getenv(variable)
	if disk == "" {
		disk = t.TempDir()
		again := exec.CommandContext(t.Context(), "bwrap", "--dev-bind", "/", "/", "--size", fmt.Sprint(size), "--tmpfs", disk,
			"--setenv", variable, disk, os.Args[0], "-test.run", "^"+t.Name()+"$")
		if said, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, said)
		}
		return
	}
	j := newJailed(t)
	j.workspace.Roots[0].Host = disk
	j.do(calls.WriteFile, "/work/first", "text")
	s := sandboxedIn(t, disk)
	s.config.Sandbox = fillsDisk{file: filepath.Join(disk, "big"), size: size - size/40}
	testenv.Contains(t, s.run("fill").Cause, "the disk was nearly full")
	testenv.Contains(t, s.run("touch", "ran").Cause, "The disk is nearly full")
	j.refuses(calls.WriteFile, "/work/second", api.CodePolicyViolation, executor.Blocked, "The disk is nearly full")
	testenv.Equal(t, j.do(calls.ReadFile, "/work/first", ""), `"text"`)
	j.do(calls.DeleteFile, "/work/big", "")
	j.do(calls.WriteFile, "/work/second", "text")
}

// fillsDisk stands in for a command that writes a file and then waits, since not every host lets sandboxes nest.
type fillsDisk struct {
	file string
	size int
}

func (fillsDisk) SelfTest(context.Context) *sandbox.Fault { return nil }

func (f fillsDisk) Run(ctx context.Context, _ sandbox.Command) (int, error) {
	err := os.WriteFile(f.file, make([]byte, f.size), 0o644)
	<-ctx.Done()
	return 137, err
}
