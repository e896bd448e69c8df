package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

// succeeds runs a command in a folder, and returns what it printed.
func succeeds(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*testenv.Patience)
	defer cancel()
	program := exec.CommandContext(ctx, command[0], command[1:]...)
	program.Dir, program.Env = dir, env
	output, err := program.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, output)
	}
	return string(output)
}

// sdkRepository returns a git repository with the packages as they are now, committed or not, and one file of the rest.
func sdkRepository(t *testing.T) string {
	t.Helper()
	needProgram(t, "git")
	repository, env := t.TempDir(), []string{"PATH=" + os.Getenv("PATH")}
	succeeds(t, "..", env, "cp", "-R", "sdk", "package.json", "go.mod", ".gitignore", repository)
	succeeds(t, repository, env, "git", "init")
	succeeds(t, repository, env, "git", "add", ".")
	succeeds(t, repository, env, "git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-m", "Add the packages")
	return repository
}

func TestThePythonPackageInstallsFromAFolderAndFromGit(t *testing.T) {
	t.Parallel()
	python := os.Getenv(testenv.PythonVariable)
	if _, err := os.Stat(python); err != nil {
		testenv.Missing(t, "the Python tools")
	}
	r, repository := withAgentTools(t), sdkRepository(t)
	proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a proxy got a request for loopback") }))
	defer proxy.Close()
	for _, source := range []string{repository + "/sdk/python", "git+file://" + repository + "#subdirectory=sdk/python"} {
		site := t.TempDir()
		env := r.agentEnv("PYTHONPATH="+site, "http_proxy="+proxy.URL)
		// The build tool is already there, so nothing is fetched.
		succeeds(t, site, env, python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", site, source)
		matching(t, site+"/twokey/py.typed")
		testenv.Contains(t, succeeds(t, ".", env, python, "-S", "-W", "error", "testdata/sdk/python_test.py"), "\nOK\n")
	}
}

func TestTheTypeScriptPackageInstallsFromAFolderAndFromGit(t *testing.T) {
	t.Parallel()
	needProgram(t, "npm")
	r, repository := withAgentTools(t), sdkRepository(t)
	for source, folder := range map[string]string{repository + "/sdk/typescript": "dist", "git+file://" + repository: "sdk/typescript/dist"} {
		project := t.TempDir()
		testenv.Must(t, os.WriteFile(filepath.Join(project, "package.json"), []byte("{}"), 0o600))
		succeeds(t, project, r.agentEnv(), "npm", "install", "--offline", "--no-audit", "--cache", t.TempDir(), "--install-links", source)
		matching(t, filepath.Join(project, "node_modules/twokey", folder, "index.d.ts"))
		_, err := os.Stat(filepath.Join(project, "node_modules/twokey/go.mod"))
		testenv.ErrorIs(t, err, os.ErrNotExist)
		succeeds(t, ".", nil, "cp", "testdata/sdk/typescript_test.mjs", project)
		testenv.Contains(t, succeeds(t, project, r.agentEnv(), "node", "typescript_test.mjs"), "fail 0")
	}
}
