package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

const echoPolicy = `version: 1
commands: {allow: [echo]}
profiles: {support: {tools: [run_shell]}}
rules: [{name: free, tools: [run_shell], decision: allow}]
`

var echoHello = api.Submission{Tool: "run_shell", Arguments: jsontext.Value(`{"command": "echo hello"}`)}

// bothSandboxed is bothDeployments for a policy that has commands.
func bothSandboxed(t *testing.T, policy string, test func(t *testing.T, r *rig)) {
	t.Parallel()
	testenv.Bubblewrap(t)
	for name, deploy := range map[string]func(*testing.T) *rig{"embedded": embedded, "distributed": distributed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := deploy(t)
			r.writePolicy(policy)
			test(t, r.start())
		})
	}
}

func TestACommandRunsInBothDeployments(t *testing.T) {
	bothSandboxed(t, echoPolicy, func(t *testing.T, r *rig) {
		action := r.finished(r.propose(echoHello).ID)
		testenv.Equal(t, action.Status, api.StatusSucceeded)
		testenv.Contains(t, string(action.Output), `"stdout":"hello\n"`)
	})
}

const searchPolicy = `version: 1
files: {}
commands: {allow: [{command: grep, flags: [-r], operands: [literal, path]}]}
profiles: {support: {tools: [read_file, write_file, run_shell], effects: {write: allow}}}
`

func TestARunsSecretsStayHiddenAndItsFilesGoWhenItIsErased(t *testing.T) {
	bothSandboxed(t, searchPolicy, func(t *testing.T, r *rig) {
		erase := []string{"erase"}
		call := func(tool, arguments string) *api.Action {
			action := r.finished(r.propose(api.Submission{Tool: tool, Arguments: jsontext.Value(arguments), Run: "task"}).ID)
			erase = append(erase, action.ID)
			return action
		}
		samples := func() []string {
			found, err := filepath.Glob(filepath.Join(r.Dir, "twokey-data", "workspaces", "*", ".env.example"))
			testenv.Must(t, err)
			return found
		}
		testenv.Equal(t, call("write_file", `{"path": ".env.example", "content": "KEY=sample"}`).Status, api.StatusSucceeded)
		workspace := filepath.Dir(samples()[0])
		testenv.Must(t, os.WriteFile(filepath.Join(workspace, ".env.local"), []byte("KEY=secret"), 0o644))

		testenv.Equal(t, call("read_file", `{"path": ".env.local"}`).Code, api.CodePolicyViolation)
		search := call("run_shell", `{"command": "grep -r KEY ."}`)
		testenv.Equal(t, search.Status, api.StatusSucceeded)
		testenv.Contains(t, string(search.Output), `"stdout":"./.env.example:KEY=sample\n"`)

		r.twokey(erase...)
		if r.redis != nil {
			testenv.Eventually(t, "a worker removes the files", func() bool { return samples() == nil })
		}
		testenv.Equal(t, samples(), nil)
		r.twokey("audit", "verify")
	})
}

func TestTheAdminPageSaysWhyCommandsAreOff(t *testing.T) {
	t.Parallel()
	testenv.Bubblewrap(t)
	browser, r := openChromium(t), embedded(t)
	r.writePolicy(echoPolicy)
	r.Env = append(r.Env, "PATH="+t.TempDir())
	action := r.finished(r.start().propose(echoHello).ID)
	testenv.Equal(t, action.Code, api.CodeToolNotAllowed)
	testenv.Equal(t, string(action.Output), "null")

	admin := browser.newTab()
	admin.signIn(r.server.URL+"/admin", r.addPerson("admin", "--role", "admin"))
	admin.sees("#gaps", "Commands are off on")
	admin.sees("#gaps", "Install bubblewrap")
	testenv.Contains(t, r.server.Output(), "Commands are off on", "Install bubblewrap")
}
