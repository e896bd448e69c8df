package e2e

import (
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

func TestACommandRunsInBothDeployments(t *testing.T) {
	t.Parallel()
	testenv.Bubblewrap(t)
	for name, deploy := range map[string]func(*testing.T) *rig{"embedded": embedded, "distributed": distributed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := deploy(t)
			r.writePolicy(echoPolicy)
			action := r.finished(r.start().propose(echoHello).ID)
			testenv.Equal(t, action.Status, api.StatusSucceeded)
			testenv.Contains(t, string(action.Output), `"stdout":"hello\n"`)
		})
	}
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
