package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

const selfTestTimeout = 30 * time.Second

// SandboxFault says why commands are off, or returns nil. The first call runs the self-test.
func (e *Executor) SandboxFault() *sandbox.Fault {
	e.selfTest.Do(func() {
		if e.config.Sandbox == nil {
			e.sandboxFault = &sandbox.Fault{Cause: "this worker has no sandbox", Remedy: "Build it with one."}
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), selfTestTimeout)
		defer cancel()
		e.sandboxFault = e.config.Sandbox.SelfTest(ctx)
	})
	return e.sandboxFault
}

// inspectCommand also spares reviewers a command that there is no room for. Roots can be of any size,
// and have no bound on their total, so they are scanned only when the command runs.
func (e *Executor) inspectCommand(command calls.Command) error {
	if err := e.checkCommand(command); err != nil {
		return err
	}
	roots, err := e.rootsOf(command.Workspace, false)
	var found scan
	if err == nil && command.Workspace.Private != "" {
		err = found.run(roots)
	}
	if err != nil {
		return explain(calls.WorkDir, err)
	}
	return roomToRun(command, roots, found.size)
}

func (e *Executor) checkCommand(command calls.Command) error {
	if e.SandboxFault() != nil {
		return calls.Refusef(api.CodeToolNotAllowed,
			"Commands are off, because the sandbox does not work here. Use other tools; only an admin can mend this.")
	}
	if len(command.Argv) == 0 || strings.Contains(command.Argv[0], "/") {
		return calls.Violationf("A command must start with the name of a program, not a path.")
	}
	return e.checkOperands(command.Workspace, command.Paths)
}

// commandOutput is what an agent gets of a command that ran.
type commandOutput struct {
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

func (e *Executor) runCommand(ctx context.Context, command calls.Command) Result {
	if err := e.checkCommand(command); err != nil {
		return e.notStarted(err, "")
	}
	ctx, cancel := context.WithTimeout(ctx, command.Limits.Timeout())
	defer cancel()
	roots, found, err := e.prepareWorkspace(ctx, command)
	if err != nil {
		return e.notStarted(err, "")
	}

	running, end := context.WithCancel(ctx)
	defer end()
	var watcher sync.WaitGroup
	var outOfRoom string
	if !makesRoom(command) {
		watcher.Go(func() {
			outOfRoom = watchRoom(running, command.Workspace, roots, found.size)
			end()
		})
	}
	var stdout, stderr strings.Builder
	room := &allowance{left: command.Limits.OutputBytes}
	status, err := e.config.Sandbox.Run(running, sandbox.Command{
		Argv: command.Argv, Roots: roots, Hidden: found.hidden, Limits: command.Limits,
		Stdout: capped{&stdout, room}, Stderr: capped{&stderr, room},
	})
	end()
	watcher.Wait()
	if err != nil {
		return e.notStarted(err, stderr.String())
	}

	result := Result{
		Outcome: Failed, Cause: fmt.Sprintf("the command exited with status %d", status), Truncated: room.exceeded,
		Output: canon.Marshal(commandOutput{status, strings.ToValidUTF8(stdout.String(), "\uFFFD"), strings.ToValidUTF8(stderr.String(), "\uFFFD")}),
	}
	switch {
	case status == 0:
		result.Outcome = Succeeded
	case outOfRoom != "":
		result.Cause = "the command was ended because " + outOfRoom
	case ctx.Err() != nil:
		result.Cause = fmt.Sprintf("the command was ended at its time limit of %s", command.Limits.Timeout())
	case status == 128+int(syscall.SIGXFSZ):
		result.Cause = fmt.Sprintf("the command was ended at its file size limit of %d bytes", command.Limits.FileBytes)
	}
	return result
}

// prepareWorkspace finds what the command must not see, and whether there is room for it. What it finds stays
// true until the command starts, since the action has claimed the workspace against other writes and commands.
func (e *Executor) prepareWorkspace(ctx context.Context, command calls.Command) ([]calls.Root, *scan, error) {
	workspace := command.Workspace
	roots, err := e.rootsOf(workspace, true)
	if err != nil {
		return nil, nil, err
	}
	found := &scan{stop: ctx.Done(), forGit: command.Argv[0] == "git", unlock: workspace.Private != ""}
	if len(workspace.DenyNames) > 0 {
		found.denied = workspace.Denied()
	}
	if err := found.run(roots); err != nil {
		return nil, nil, err
	}
	if len(found.hidden) > sandbox.MaxHidden {
		return nil, nil, calls.Violationf("The workspace has more than %d files and folders with denied names, which is too many "+
			"to hide from a command. Ask the user to move them, or to deny the folder that holds them.", sandbox.MaxHidden)
	}
	return roots, found, roomToRun(command, roots, found.size)
}

// notStarted keeps the details of a fault for the log, since they name paths of the host.
func (e *Executor) notStarted(err error, said string) Result {
	if refusal, refused := errors.AsType[*calls.Refusal](err); refused {
		return Result{Outcome: Blocked, Cause: refusal.Reason}
	}
	if errors.Is(err, errStopped) {
		return Result{Outcome: NotSent, Cause: "the time limit passed while the workspace was searched for denied names, so the command did not run"}
	}
	e.config.Log.Error("cannot start a command", "error", err, "stderr", said)
	return Result{Outcome: NotSent, Cause: "the sandbox could not be set up, so the command did not run"}
}

// allowance is the room that a command's two streams share.
type allowance struct {
	sync.Mutex
	left     int64
	exceeded bool
}

// capped drops what there is no room for, and lets the command go on.
type capped struct {
	kept io.Writer
	room *allowance
}

func (c capped) Write(text []byte) (int, error) {
	c.room.Lock()
	defer c.room.Unlock()
	fits := min(int64(len(text)), c.room.left)
	c.room.left -= fits
	c.room.exceeded = c.room.exceeded || fits < int64(len(text))
	_, err := c.kept.Write(text[:fits])
	return len(text), err
}
