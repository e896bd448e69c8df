package executor_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

// sandboxed runs any argv with no grammar in the way, so that whatever holds is the sandbox's doing.
type sandboxed struct {
	*testing.T
	config  executor.Config
	command calls.Command
	// work is the workspace, on the host.
	work string
}

type commandResult struct {
	executor.Result `json:"-"`
	ExitCode        int    `json:"exit_code"`
	Stdout          string `json:"stdout"`
	Stderr          string `json:"stderr"`
}

func newSandboxed(t *testing.T) *sandboxed {
	testenv.Bubblewrap(t)
	return sandboxedIn(t, commandFolder(t))
}

func sandboxedIn(t *testing.T, work string) *sandboxed {
	return &sandboxed{T: t, work: work, config: executor.Config{Sandbox: sandbox.Bubblewrap{}}, command: calls.Command{
		Workspace: calls.Workspace{Roots: []calls.Root{{At: calls.WorkDir, Host: work}}},
		Limits: calls.SandboxLimits{
			TimeoutMillis: 100_000, MemoryBytes: 64 << 20, Processes: 8, OutputBytes: 4096, FileBytes: 2 << 20, TmpBytes: 1 << 20,
		},
	}}
}

// commandFolder returns a folder that commands may write to, in one that only the test's user may enter.
func commandFolder(t *testing.T) string {
	folder := t.TempDir()
	testenv.Must(t, os.Chmod(filepath.Dir(folder), 0o700))
	if os.Geteuid() == 0 {
		testenv.Must(t, os.Chown(folder, 54321, 0))
	}
	return folder
}

func (s *sandboxed) call(argv ...string) calls.Call {
	command := s.command
	command.Argv = argv
	return calls.Call{Command: &command, TimeoutMillis: command.Limits.TimeoutMillis + 5000}
}

func (s *sandboxed) run(argv ...string) commandResult {
	result := commandResult{Result: executor.New(s.config).Run(s.Context(), s.call(argv...), "")}
	if result.Output != nil {
		testenv.Must(s, json.Unmarshal(result.Output, &result))
	}
	return result
}

func (s *sandboxed) wrote(name string) bool {
	_, err := os.Stat(filepath.Join(s.work, name))
	return err == nil
}

// detach leaves a grandchild in a session of its own, which holds a lock for as long as it lives.
const detach = `(setsid flock lock sh -c 'touch detached; sleep 120' >/dev/null 2>&1 &); until test -e detached; do sleep 0.01; done; `

func (s *sandboxed) grandchildLives() bool {
	lock, err := os.Open(filepath.Join(s.work, "lock"))
	testenv.Must(s, err)
	err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	testenv.Must(s, lock.Close())
	return err != nil
}

func TestSandboxHoldsByItself(t *testing.T) {
	t.Parallel()
	outside := filepath.Join(t.TempDir(), "outside")
	testenv.Must(t, os.WriteFile(outside, []byte("private"), 0o644))
	for name, c := range map[string]struct {
		script, stdout, stderr string
		status                 int
	}{
		"streams and status": {script: `echo out; echo err >&2; exit 2`, stdout: "out\n", stderr: "err\n", status: 2},
		"bad UTF-8":          {script: `printf 'a\377\000b'`, stdout: "a\uFFFD\x00b"},
		"no input":           {script: `cat`},
		"identity":           {script: `id -u; id -g; uname -n; pwd`, stdout: "65534\n65534\nsandbox\n/work\n"},
		"capabilities":       {script: `setpriv -dd | grep -E '^(no_new|Eff|Perm|Capab)'`, stdout: "no_new_privs: 1\nEffective capabilities: [none]\nPermitted capabilities: [none]\nCapability bounding set: [none]\n"},
		"environment":        {script: `env -u _ -u SHLVL | sort`, stdout: "HOME=/tmp\nLANG=C.UTF-8\nPATH=/usr/local/bin:/usr/bin:/bin\nPWD=/work\n"},
		"descriptors":        {script: `for n in 3 4 5 6 7 8 9; do (: <&$n) 2>/dev/null && echo $n; done; true`},
		"system folders":     {script: `for d in / /usr /etc /dev; do mktemp -p $d 2>&1 | grep -c Read-only; done`, stdout: "1\n1\n1\n1\n"},
		"a file outside":     {script: `cat ` + outside, stderr: "No such file", status: 1},
		"a link outside":     {script: `ln -s ` + outside + ` link && cat link`, stderr: "No such file", status: 1},
		"the rest of a host": {script: `for p in /proc /sys /home /root /var /run /etc/passwd; do test -e $p && echo $p; done; true`},
		"the worker":         {script: fmt.Sprintf(`test $$ = 2 && kill -0 %d`, max(os.Getpid(), 100)), stderr: "No such process", status: 1},
		"new namespaces":     {script: `unshare --user true`, stderr: "not permitted", status: 1},
		"memory within":      {script: `dd if=/dev/zero of=/dev/null bs=16M count=1`},
		"memory beyond":      {script: `dd if=/dev/zero of=/dev/null bs=96M count=1`, stderr: "memory", status: 1},
		"raising a limit":    {script: `prlimit --as=unlimited true`, stderr: "not permitted", status: 1},
		"processes":          {script: `for n in $(seq 20); do sleep 20 & echo $n; done`, stdout: "1\n2\n3\n4\n5\n6\n7\n", stderr: "fork", status: 2},
		"size of /tmp":       {script: `head -c 1500000 /dev/zero >/tmp/big`, stderr: "No space", status: 1},
		"size of /dev/shm":   {script: `head -c 1500000 /dev/zero >/dev/shm/big`, stderr: "No space", status: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got := newSandboxed(t).run("sh", "-c", c.script)
			outcome := map[bool]executor.Outcome{true: executor.Succeeded, false: executor.Failed}[c.status == 0]
			if got.Outcome != outcome || got.Cause != fmt.Sprintf("the command exited with status %d", c.status) || got.Truncated ||
				got.ExitCode != c.status || got.Stdout != c.stdout || !strings.Contains(got.Stderr, c.stderr) {
				t.Errorf("outcome %d, %s: %s", got.Outcome, got.Cause, got.Output)
			}
		})
	}
}

func TestCommandIsNotRootOnTheHost(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.run("touch", "made")
	var made syscall.Stat_t
	testenv.Must(t, syscall.Stat(filepath.Join(s.work, "made"), &made))
	if int(made.Uid) != cmp.Or(os.Geteuid(), 54321) || os.Geteuid() == 0 && made.Gid != 65534 {
		t.Errorf("the file belongs to %d:%d", made.Uid, made.Gid)
	}
}

func TestCommandHasNoNetwork(t *testing.T) {
	t.Parallel()
	// Each script prints "reached" only if it got through, as it does when the test runs it outside.
	for network, script := range map[string]string{
		"tcp":      `IO::Socket::INET->new($ARGV[0]) and print "reached"`,
		"unix":     `IO::Socket::UNIX->new("s") and print "reached"`,
		"unixgram": `socketpair(A, B, AF_UNIX, SOCK_DGRAM, 0) and send(A, "x", 0, pack_sockaddr_un("s")) and print "reached"`,
	} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			s := newSandboxed(t)
			address := filepath.Join(s.work, "s")
			if network == "unixgram" {
				socket, err := new(net.ListenConfig).ListenPacket(t.Context(), network, address)
				testenv.Must(t, err)
				defer func() { testenv.Must(t, socket.Close()) }()
			} else {
				listener, err := new(net.ListenConfig).Listen(t.Context(), network, map[string]string{"tcp": "127.0.0.1:0", "unix": address}[network])
				testenv.Must(t, err)
				defer func() { testenv.Must(t, listener.Close()) }()
				address = listener.Addr().String()
			}
			if network != "tcp" {
				testenv.Must(t, os.Chmod(address, 0o777))
			}
			argv := []string{"perl", "-MIO::Socket", "-e", script + ` or print $!`, address}
			control := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			control.Dir = s.work
			outside, err := control.Output()
			testenv.Must(t, err)
			if inside := s.run(argv...); string(outside) != "reached" || inside.Stdout != "Operation not permitted" {
				t.Errorf("outside: %s; inside: %s", outside, inside.Output)
			}
		})
	}
}

func TestCommandsAreNotFoundInTheWorkspace(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	testenv.Must(t, os.WriteFile(filepath.Join(s.work, "planted"), []byte("#!/bin/sh\ntouch ran\n"), 0o755))
	for name, outcome := range map[string]executor.Outcome{"planted": executor.Failed, "./planted": executor.Blocked, "/work/planted": executor.Blocked} {
		if got := s.run(name); got.Outcome != outcome || s.wrote("ran") {
			t.Errorf("%s: outcome %d, %s", name, got.Outcome, got.Cause)
		}
	}
}

func TestCommandWritesOnlyInsideSeveralRoots(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	s.command.Workspace.Roots = []calls.Root{{At: "/work/a", Host: s.work}, {At: "/work/b", Host: commandFolder(t)}}
	got := s.run("sh", "-c", "touch a/one b/two three; echo * */*")
	if got.Stdout != "a b a/one b/two\n" || !strings.Contains(got.Stderr, "Read-only") || !s.wrote("one") {
		t.Errorf("%s: %s", got.Cause, got.Output)
	}
}

func TestSandboxHidesTwokeysFilesInSystemFolders(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	const script = `test -n "$(ls /usr/share)" && echo folder; test -s /usr/bin/env && echo file; true`
	before := s.run("sh", "-c", script)
	s.config.Sandbox = sandbox.Bubblewrap{Hidden: []string{"/usr/share/doc", "/usr/share", "/usr/bin/env", "/usr/absent", s.work}}
	if after := s.run("sh", "-c", script); before.Stdout != "folder\nfile\n" || after.Outcome != executor.Succeeded || after.Stdout != "" {
		t.Errorf("before: %s; after: %s", before.Output, after.Output)
	}
}

func TestCommandOutputAndFilesAreCut(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	for size, cut := range map[int]bool{2048: false, 2049: true, 500_000: true} {
		got := s.run("sh", "-c", fmt.Sprintf("yes | head -c %d; yes | head -c %[1]d >&2", size))
		if got.Outcome != executor.Succeeded || got.Truncated != cut || len(got.Stdout)+len(got.Stderr) != 4096 {
			t.Errorf("twice %d bytes: %s, kept %d and %d, cut: %t", size, got.Cause, len(got.Stdout), len(got.Stderr), got.Truncated)
		}
	}
	got := s.run("dd", "if=/dev/zero", "of=big", "bs=1M", "count=3")
	big, err := os.Stat(filepath.Join(s.work, "big"))
	testenv.Must(t, err)
	if got.Outcome != executor.Failed || !strings.Contains(got.Cause, "file size limit") || big.Size() != 2<<20 {
		t.Errorf("%s, with a file of %d bytes", got.Cause, big.Size())
	}
}

func TestCommandsDoNotShareAProcessLimit(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	first := make(chan commandResult)
	go func() {
		first <- s.run("sh", "-c", `for n in 1 2 3 4 5 6; do sleep 120 & done; touch full; until test -e over; do sleep 0.01; done`)
	}()
	testenv.Eventually(t, "the first command has all its processes", func() bool { return s.wrote("full") })
	second := s.run("sh", "-c", `trap ': >over' EXIT; for n in 1 2 3 4 5 6 7; do sleep 120 & done`)
	if first := <-first; first.Outcome != executor.Succeeded || second.Outcome != executor.Succeeded {
		t.Errorf("first: %s; second: %s", first.Output, second.Output)
	}
}

func TestCommandLeavesNoProcessBehind(t *testing.T) {
	t.Parallel()
	t.Run("at its end", func(t *testing.T) {
		t.Parallel()
		s := newSandboxed(t)
		if got := s.run("sh", "-c", detach); got.Outcome != executor.Succeeded || s.grandchildLives() {
			t.Errorf("%s: %s", got.Cause, got.Output)
		}
	})
	t.Run("at its time limit", func(t *testing.T) {
		t.Parallel()
		s := newSandboxed(t)
		// The limit grows until it falls after the grandchild's start, so it also falls during the set-up.
		for s.command.Limits.TimeoutMillis = 2; !s.wrote("detached"); s.command.Limits.TimeoutMillis *= 2 {
			got := s.run("sh", "-c", detach+"trap '' TERM; sleep 120")
			if got.Outcome == executor.NotSent && s.command.Limits.TimeoutMillis < 1000 {
				continue
			}
			if got.Outcome != executor.Failed || !strings.Contains(got.Cause, "time limit of "+s.command.Limits.Timeout().String()) {
				t.Fatalf("%s: %s", got.Cause, got.Output)
			}
		}
		if s.grandchildLives() {
			t.Error("the grandchild lives on")
		}
	})
	t.Run("when the worker is killed", func(t *testing.T) {
		t.Parallel()
		const variable = "TWOKEY_TEST_DOOMED_WORKER"
		if work := os.Getenv(variable); work != "" {
			sandboxedIn(t, work).run("sh", "-c", detach+"sleep 120")
			return
		}
		s := newSandboxed(t)
		worker := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
		worker.Env = append(os.Environ(), variable+"="+s.work)
		testenv.Must(t, worker.Start())
		testenv.Eventually(t, "the grandchild runs", func() bool { return s.wrote("detached") && s.grandchildLives() })
		testenv.Must(t, worker.Process.Kill())
		_ = worker.Wait() // It reports the kill.
		testenv.Eventually(t, "the grandchild is dead", func() bool { return !s.grandchildLives() })
	})
}

func TestSandboxSetUpFailureIsForTheLogAlone(t *testing.T) {
	t.Parallel()
	s := newSandboxed(t)
	var log strings.Builder
	s.config.Log = slog.New(slog.NewTextHandler(&log, nil))
	s.config.Sandbox = losesWorkspace{}
	got := s.run("touch", "ran")
	if got.Outcome != executor.NotSent || got.Output != nil || strings.Contains(got.Cause, "/") || !strings.Contains(log.String(), "bwrap: ") || s.wrote("ran") {
		t.Errorf("outcome %d, %s: %s; logged %s", got.Outcome, got.Cause, got.Output, &log)
	}
}

// losesWorkspace has the real bubblewrap fail, by asking it for a mount in a read-only folder.
type losesWorkspace struct{ sandbox.Bubblewrap }

func (l losesWorkspace) Run(ctx context.Context, command sandbox.Command) (int, error) {
	command.Roots = append(command.Roots, calls.Root{At: "/usr/absent", Host: command.Roots[0].Host})
	return l.Bubblewrap.Run(ctx, command)
}

func TestCommandsAreOffWithoutAWorkingSandbox(t *testing.T) {
	testenv.Bubblewrap(t)
	prlimit, err := exec.LookPath("prlimit")
	testenv.Must(t, err)
	for name, c := range map[string]struct {
		runner       sandbox.Runner
		path, remedy string
	}{
		"no runner":     {nil, os.Getenv("PATH"), "Build"},
		"no bubblewrap": {sandbox.Bubblewrap{}, t.TempDir(), "Install bubblewrap"},
		"no prlimit":    {sandbox.Bubblewrap{Hidden: []string{prlimit}}, os.Getenv("PATH"), "Install prlimit"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSandboxed(t)
			t.Setenv("PATH", c.path)
			s.config.Sandbox = c.runner
			tools := executor.New(s.config)
			_, err := tools.Inspect(t.Context(), s.call("touch", "ran"))
			if refusal, ok := errors.AsType[*calls.Refusal](err); !ok || refusal.Code != api.CodeToolNotAllowed || strings.Contains(refusal.Reason, "/") {
				t.Errorf("inspecting: %v", err)
			}
			if fault := tools.SandboxFault(); fault == nil || !strings.HasPrefix(fault.Remedy, c.remedy) {
				t.Errorf("fault: %+v", fault)
			}
			if got := s.run("touch", "ran"); got.Outcome != executor.Blocked || s.wrote("ran") {
				t.Errorf("outcome %d, %s", got.Outcome, got.Cause)
			}
		})
	}
}
