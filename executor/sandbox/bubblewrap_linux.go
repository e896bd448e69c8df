package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/policy/calls"
)

// Run implements Runner.
func (b Bubblewrap) Run(ctx context.Context, command Command) (status int, err error) {
	onOwnThread(func() { status, err = b.launch(ctx, command) })
	return status, err
}

// onOwnThread runs f on a thread that ends with it. The kernel ends a sandbox with the
// thread that started it, and stage leaves its thread unfit for other work.
func onOwnThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread never ends. While it is held here, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		onOwnThread(f)
	}()
	<-done
}

func (b Bubblewrap) launch(ctx context.Context, command Command) (int, error) {
	program, err := exec.LookPath("bwrap")
	if err != nil {
		return 0, err
	}
	// The command starts with no terminal, and out of reach of a Ctrl-C that is meant for the worker.
	attributes := &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() == 0 {
		if attributes.Credential, err = userFor(command.Roots); err != nil {
			return 0, err
		}
		command.Hidden = withinReach(command, attributes.Credential)
		if command.Roots, err = stage(command.Roots); err != nil {
			return 0, err
		}
	}
	blank, removeBlank, err := blankFile(command)
	if err != nil {
		return 0, err
	}
	defer removeBlank()
	filter, err := filterFile()
	if err != nil {
		return 0, fmt.Errorf("make the seccomp filter: %w", err)
	}
	defer release(filter)
	reports, reporter, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	defer release(reports)

	// Once it has started, ctx ends the sandbox from the inside out: see supervise.
	bwrap := exec.CommandContext(context.WithoutCancel(ctx), program, b.arguments(command, blank)...)
	bwrap.Dir, bwrap.Env, bwrap.SysProcAttr = "/", []string{}, attributes
	bwrap.Stdout, bwrap.Stderr = command.Stdout, command.Stderr
	bwrap.ExtraFiles = []*os.File{filterFD - 3: filter, reportFD - 3: reporter}
	if err = ctx.Err(); err == nil {
		err = bwrap.Start()
	}
	release(reporter)
	if err != nil {
		return 0, err
	}
	return supervise(ctx, bwrap, jsontext.NewDecoder(reports))
}

// report is one line of bubblewrap's --json-status-fd.
type report struct {
	// Init is the sandbox's first process. The kernel ends all the others before it.
	Init int `json:"child-pid"`
	// Status comes only if the sandbox was set up, and the command has ended.
	Status *int `json:"exit-code"`
}

func supervise(ctx context.Context, bwrap *exec.Cmd, reports *jsontext.Decoder) (int, error) {
	var first, last report
	if json.UnmarshalDecode(reports, &first) != nil {
		return 0, notSetUp(bwrap.Wait())
	}
	// A descriptor, unlike a number, cannot come to mean another process.
	init, err := unix.PidfdOpen(first.Init, 0)
	switch {
	case err == nil:
		defer release(os.NewFile(uintptr(init), "init"))
		defer endOn(ctx, init)()
	case !errors.Is(err, unix.ESRCH):
		// It may have started, so this is a killed command and not an error.
		_ = unix.Kill(first.Init, unix.SIGKILL)
		_ = bwrap.Wait()
		return killed, nil
	}
	_ = json.UnmarshalDecode(reports, &last) // Without a report, Status stays nil.
	err = bwrap.Wait()
	switch {
	case last.Status != nil:
		return *last.Status, nil
	case ctx.Err() != nil, !bwrap.ProcessState.Exited():
		return killed, nil
	}
	return 0, notSetUp(err)
}

const killed = 128 + int(unix.SIGKILL)

// endOn kills a process when ctx ends, or else when end is called. End returns once it is dead.
func endOn(ctx context.Context, pidfd int) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	dead := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(dead)
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) // It fails if the process is dead already.
		for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
		}
	})
	return func() {
		cancel()
		<-dead
	}
}

func notSetUp(exit error) error {
	return fmt.Errorf("bubblewrap could not set the sandbox up: %w", exit)
}

// release closes a descriptor that has nothing to flush.
func release(descriptor io.Closer) { _ = descriptor.Close() }

var errCannotMount = errors.New("the worker is root, but may not mount")

// probe fails unless the workspace is writable, the rest is not, and the limits are set.
const probe = `echo >/work/probe && ! test -w /usr && ! test -w / && ! test -e /proc && test "$(ulimit -v)" != unlimited`

// SelfTest implements Runner.
func (b Bubblewrap) SelfTest(ctx context.Context) *Fault {
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return &Fault{Cause: "pidfd_open failed: " + err.Error(), Remedy: "Use Linux 5.14 or later."}
	}
	release(os.NewFile(uintptr(self), "self"))

	folder, err := os.MkdirTemp("", "twokey-self-test-")
	if err == nil {
		defer func() { _ = os.RemoveAll(folder) }() // At worst, an empty line stays behind.
		if os.Geteuid() == 0 {
			err = os.Chown(folder, nobody, nobody)
		}
	}
	if err != nil {
		return &Fault{Cause: "the self-test has no folder to work in: " + err.Error(), Remedy: "Give the worker a writable /tmp, or set TMPDIR."}
	}
	var said strings.Builder
	status, err := b.Run(ctx, Command{
		Argv: []string{"sh", "-c", probe}, Roots: []calls.Root{{At: calls.WorkDir, Host: folder}},
		Limits: calls.SandboxLimits{MemoryBytes: 256 << 20, Processes: 4, FileBytes: 1 << 20, TmpBytes: 1 << 20},
		Stderr: &said,
	})
	if err == nil && status == 0 {
		return nil
	}
	if err == nil {
		err = fmt.Errorf("the self-test exited with status %d", status)
	}
	cause := cmp.Or(strings.Join(strings.Fields(said.String()), " "), err.Error())
	return &Fault{Cause: strings.TrimSuffix(cause, "."), Remedy: remedy(err, cause)}
}

func remedy(err error, cause string) string {
	switch {
	case errors.Is(err, exec.ErrNotFound), strings.Contains(cause, "Unknown option"):
		return "Install bubblewrap 0.8 or later."
	case errors.Is(err, errCannotMount):
		return "Run the worker as an ordinary user."
	case strings.Contains(cause, "prlimit"):
		return "Install prlimit, which is part of util-linux."
	}
	return "Let bubblewrap create user namespaces, which Docker and Ubuntu forbid by default; docs/tools.md has the steps."
}
