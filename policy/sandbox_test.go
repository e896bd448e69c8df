package policy_test

import (
	"context"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

const sandboxedEcho = "version: 1\nprofiles: {support: {tools: ['*']}}\ncommands: {allow: [echo]}\n"

type raisesNoObjection struct{ shop }

func (raisesNoObjection) Inspect(context.Context, calls.Call) (calls.Document, error) {
	return calls.Document{}, nil
}

func TestSandboxLimitsReachTheCall(t *testing.T) {
	t.Parallel()
	for section, want := range map[string]calls.SandboxLimits{
		"": {TimeoutMillis: 30_000, MemoryBytes: 1 << 30, Processes: 64, OutputBytes: 256 << 10, FileBytes: 1 << 30, TmpBytes: 256 << 20},
		"sandbox: {timeout: 2m, memory: 4GiB, processes: 5, output: 1KiB, file_size: 2MiB, tmp_size: 3MiB}": {
			TimeoutMillis: 120_000, MemoryBytes: 4 << 30, Processes: 5, OutputBytes: 1 << 10, FileBytes: 2 << 20, TmpBytes: 3 << 20,
		},
	} {
		assessment, err := load(t, sandboxedEcho+section).Assess(t.Context(), propose(t, "run_shell", `{"command": "echo"}`), raisesNoObjection{})
		testenv.Must(t, err)
		testenv.Equal(t, assessment.Facts.Call.Command.Limits, want)
	}
}

func TestSandboxCannotBeLoosenedPastItsBounds(t *testing.T) {
	t.Parallel()
	for setting, problem := range map[string]string{
		"network: true": "network", "timeout: 1h": "sandbox.timeout", "memory: lots": "sandbox.memory", "processes: 0": "sandbox.processes",
		"output: 2MiB": "at most 1MiB", "file_size: 0KiB": "above zero", "tmp_size: -1": "sandbox.tmp_size",
	} {
		testenv.Contains(t, problemsOf(t, sandboxedEcho+"sandbox: {"+setting+"}").Error(), problem)
	}
}

func TestPolicySaysWhatItNeedsOfAWorker(t *testing.T) {
	t.Parallel()
	for source, want := range map[string][2]bool{
		sandboxedEcho: {true, true},
		"version: 1\nprofiles: {support: {tools: ['*']}}\nfiles: {}":                                                                                  {false, true},
		"version: 1\nprofiles: {support: {tools: ['*']}}\ntools: {run_shell: {effects: [mutate], http: {method: POST, url: 'https://shop.example'}}}": {false, false},
	} {
		p := load(t, source)
		testenv.Equal(t, [2]bool{p.RunsCommands(), p.UsesWorkspaces()}, want)
	}
}
