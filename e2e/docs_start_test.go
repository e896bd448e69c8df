package e2e

import (
	"encoding/json"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// The page's commands run as they are written, but for two free ports. The test plays Ana and Ben.
func TestTheDocsGettingStartedLeadsToARefund(t *testing.T) {
	t.Parallel()
	needPrograms(t, "bash", "curl", "python3")
	var script strings.Builder
	for _, block := range readPage(t, "../docs/getting-started.md").blocks {
		if block.language == "sh" {
			script.WriteString(block.code)
		}
	}
	server, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	shop, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	_, shopPort, _ := net.SplitHostPort(shop)

	installed, folder := t.TempDir(), t.TempDir()
	bash, _ := exec.LookPath("bash")
	for name, program := range map[string]string{"twokey": filepath.Join(bin, "twokey"), "twokey-server": filepath.Join(bin, "server"), "bash": bash} {
		testenv.Must(t, os.Symlink(program, filepath.Join(installed, name)))
	}
	terminal := throwaway.Deployment{Bin: installed, Dir: folder, Env: []string{"PATH=" + installed + ":" + os.Getenv("PATH"), "TWOKEY_LISTEN=" + server}}
	cmd := terminal.Command(t.Context(), "bash", "-euo", "pipefail", "-c", strings.NewReplacer("127.0.0.1:8080", server, "9000", shopPort).Replace(script.String()))
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, testenv.Patience
	proposed := regexp.MustCompile(`\{"id":"act_.*\}`)
	shell, err := throwaway.Start(t.Context(), cmd, func(p *throwaway.Process) bool { return proposed.MatchString(p.Output()) })
	defer func() {
		if t.Failed() && cmd.Process != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // The page's jobs outlive a shell that fails.
		}
	}()
	testenv.Must(t, err)

	var action api.Action
	testenv.Must(t, json.Unmarshal([]byte(proposed.FindString(shell.Output())), &action))
	testenv.Equal(t, action.Approvals, api.Approvals{Needed: 2})
	for _, invitation := range regexp.MustCompile(`http\S+/invitations/\S+`).FindAllString(shell.Output(), -1) {
		testenv.Lacks(t, textOf(t, folder, "shop.log"), "POST")
		newFormUser(t).submit(invitation, url.Values{"password": {password}}).approve(&action)
	}
	if err := shell.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, shell.Output())
	}
	testenv.Contains(t, shell.Output(), `"status":"succeeded"`, `"refunded":250`, "The audit log verifies")
	testenv.Equal(t, strings.Count(textOf(t, folder, "shop.log"), "POST"), 1)
	testenv.Lacks(t, shell.Output()+textOf(t, folder, "server.log"), "only-twokey-knows-this")
}
