package e2e

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

// openTerminal returns the two ends of a pseudo-terminal.
func openTerminal(t *testing.T) (person, program *os.File) {
	person, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, person.Close()) })
	testenv.Must(t, unix.IoctlSetPointerInt(int(person.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(person.Fd()), unix.TIOCGPTN)
	testenv.Must(t, err)
	program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testenv.Must(t, err)
	return person, program
}

// atTerminal runs `twokey`, and types what answer returns once it has asked. It returns all that was on the screen.
func (r *rig) atTerminal(answer func() string, args ...string) (screen string, code int) {
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Patience)
	defer cancel()
	person, program := openTerminal(r.t)
	command := r.Command(ctx, "twokey", args...)
	command.Stdin, command.Stdout, command.Stderr = program, program, program
	testenv.Must(r.t, command.Start())
	testenv.Must(r.t, program.Close())
	for reader := bufio.NewReader(person); ; {
		word, err := reader.ReadString(' ')
		if screen += word; err != nil {
			break // The program has ended.
		}
		if strings.HasSuffix(screen, "[y/N] ") {
			fmt.Fprintln(person, answer())
		}
	}
	_ = command.Wait() // The exit code says how.
	return screen, command.ProcessState.ExitCode()
}

func TestAVoteAtATerminalIsOnWhatWasShown(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	sam, editor := r.laptop(r.reviewerToken("support")), r.clientOf(r.addReviewer("sue", "support"))
	action := r.propose(refund("refund_order", r.newOrder(), 500))
	editMeanwhile := func() string {
		_, err := editor.Edit(t.Context(), action.ID, api.Edit{Arguments: []byte(`{"amount": 900}`), ReviewDigest: action.ReviewDigest})
		testenv.Must(t, err)
		r.await(action.ID, func(a *api.Action) bool { return a.Status == api.StatusPending && a.Revision == 2 })
		return "y"
	}
	for _, refusal := range []struct {
		answer func() string
		cause  string
	}{{func() string { return "" }, "no vote was cast"}, {editMeanwhile, "digest_mismatch"}} {
		screen, code := sam.atTerminal(refusal.answer, "actions", "approve", action.ID)
		testenv.Contains(t, screen, `"amount": 500`, "Approve refund_order for $500.00?", refusal.cause)
		testenv.Equal(t, code, 1)
		testenv.Equal(t, r.current(action.ID).Approvals.Given, 0)
		r.paid()
	}

	screen, code := sam.atTerminal(func() string { return "yes" }, "actions", "approve", action.ID)
	testenv.Contains(t, screen, "sue@example.com", "Approve refund_order for $900.00?")
	testenv.Equal(t, code, 0)
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(90000)
}

func TestExportAndVerifyShowABarOnATerminal(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	r.propose(refund("refund_order", r.newOrder(), 500))
	for _, c := range []struct{ command, counts string }{
		{"export --output log.jsonl", "events exported"},
		{"verify log.jsonl --key " + r.twokey("audit", "key"), "events verified"},
		{"verify", "1 of 1 actions"},
	} {
		screen, code := r.atTerminal(nil, strings.Fields("audit "+c.command)...)
		testenv.Contains(t, screen, "[####################]", c.counts)
		testenv.Equal(t, code, 0)
	}
}
