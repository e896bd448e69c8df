package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// runIn runs a tool that must succeed, and returns its output, trimmed.
func runIn(t *testing.T, folder string, line ...string) string {
	t.Helper()
	needPrograms(t, line[0])
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
	cmd.Dir, cmd.Stderr = folder, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func needPrograms(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			testenv.Missing(t, program)
		}
	}
}

func TestTheArchiveTakesARefund(t *testing.T) {
	t.Parallel()
	out, name := t.TempDir(), fmt.Sprintf("twokey_v1.2.3_%s_%s", runtime.GOOS, runtime.GOARCH)
	runIn(t, "..", "env", "make", "dist", "DIST="+out, "VERSION=v1.2.3", "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	testenv.Equal(t, namesIn(t, out), []string{"checksums.txt", name + ".tar.gz"})
	testenv.Equal(t, textOf(t, out, "checksums.txt"), fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256([]byte(textOf(t, out, name+".tar.gz"))), name))

	runIn(t, out, "tar", "-xzf", name+".tar.gz")
	unpacked := filepath.Join(out, name)
	for file, part := range map[string]string{
		"LICENSE":                        "Apache License",
		"THIRD_PARTY_LICENSES":           "github.com/gin-gonic/gin: LICENSE",
		"README.md":                      "# Twokey",
		"docs/getting-started.md":        "# Getting started",
		"deploy/twokey-server.service":   "ExecStart=/usr/local/bin/twokey-server\n",
		"deploy/twokey-worker.service":   "ExecStart=/usr/local/bin/twokey-worker\n",
		"completions/bash/twokey-server": "_autocomplete twokey-server\n",
		"completions/zsh/_twokey-worker": "#compdef twokey-worker\n",
		"completions/zsh/_twokey-hook":   "#compdef twokey-hook\n",
		"completions/fish/twokey.fish":   "complete -c twokey ",
	} {
		testenv.Contains(t, textOf(t, unpacked, file), part)
	}
	useInstalled(t, unpacked, "twokey-server", "twokey-worker", `v1\.2\.3`)
}

func TestGoInstallFromACloneTakesARefund(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs("..")
	testenv.Must(t, err)
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("this tree is not a git checkout")
	}
	clone, installed := t.TempDir(), t.TempDir()
	runIn(t, clone, "git", "clone", "--depth", "1", "--no-tags", "file://"+checkout, ".")
	runIn(t, clone, "git", "-c", "tag.gpgSign=false", "tag", "v1.999.0")
	// With a release's flags, the compiled packages are shared with it whatever the folder.
	runIn(t, clone, "env", "GOBIN="+installed, "CGO_ENABLED=0", "go", "install", "-buildvcs=auto", "-trimpath", "-ldflags=-s", "./cmd/twokey", "./cmd/server", "./cmd/worker")
	testenv.Equal(t, runIn(t, clone, "env", "VERSION=", "scripts/version"), "v1.999.0")
	testenv.Must(t, os.RemoveAll(clone))
	useInstalled(t, installed, "server", "worker", `v1\.999\.0`)
}

// useInstalled checks that the programs know their names and version, and that they pay a refund once two people approve.
func useInstalled(t *testing.T, folder, server, worker, version string) {
	t.Helper()
	r := embedded(t)
	r.Bin = folder
	for _, program := range []string{"twokey", server, worker} {
		r.runProgram(program, "--version").prints(t, 0, program+" version "+version+"\n")
		r.runProgram(program, "--lisen").refuses(t, program+": ", "`"+program+" --help`")
		r.runProgram(program, "completion", "tcsh").refuses(t, "bash, zsh, fish")
		r.runProgram(program, "--data", "--generate-shell-completion").prints(t, 0, `--data-dir\b.*\n--database-url\b.*\n`)
	}
	testenv.Contains(t, r.runProgram("twokey", "user", "--generate-shell-completion").stdout, "invite")
	r.runProgram("twokey", "user", "add", "ana@example.com", "--role", "admin", "--", "--generate-shell-completion").prints(t, 0, "(?s:.*)")
	testenv.Equal(t, namesIn(t, r.Dir), []string{"twokey.yaml"}) // Completing a command never runs it.

	listening := regexp.MustCompile(`listening at (\S+)\n`)
	process, err := throwaway.Start(t.Context(), r.Command(t.Context(), server, "--listen", "127.0.0.1:0"),
		func(p *throwaway.Process) bool { return listening.MatchString(p.Output()) })
	testenv.Must(t, err)
	defer func() { testenv.Must(t, process.Stop()) }()
	r.server = &throwaway.Server{Process: process, URL: listening.FindStringSubmatch(process.Output())[1]}
	r.agent = client.New(r.server.URL, r.twokey("agent", "add", "support-bot", "--profile", "support"))

	action := r.propose(refund("refund_order", r.newOrder(), 1250.50))
	r.vote(r.tokenReviewer("support"), action, api.Approve)
	r.paid()
	r.vote(r.tokenReviewer("finance"), action, api.Approve)
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(125050)
}

func textOf(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	testenv.Must(t, err)
	return string(content)
}
