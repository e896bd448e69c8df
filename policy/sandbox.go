package policy

import (
	"slices"
	"time"
)

// CommandTool names the built-in tool that runs commands.
const CommandTool = "run_shell"

// RunsCommands reports whether the policy has a tool that needs the sandbox.
func (p *Policy) RunsCommands() bool {
	t := p.tool(CommandTool)
	return t != nil && t.plan != nil
}

// UsesWorkspaces reports whether the policy has file or command tools.
func (p *Policy) UsesWorkspaces() bool {
	return slices.ContainsFunc(p.tools, func(t *tool) bool { return t.plan != nil && !slices.Contains(t.effects, effectNetwork) })
}

// SandboxLimits bounds one command.
type SandboxLimits struct {
	TimeoutMillis int64 `json:"timeout_ms"`
	MemoryBytes   int64 `json:"memory_bytes"`
	Processes     int   `json:"processes"`
	// OutputBytes bounds standard output and standard error together.
	OutputBytes int64 `json:"output_bytes"`
	// FileBytes bounds each file that the command writes, and TmpBytes all that it keeps in /tmp.
	FileBytes int64 `json:"file_bytes"`
	TmpBytes  int64 `json:"tmp_bytes"`
}

// Timeout is how long the command may run.
func (l SandboxLimits) Timeout() time.Duration {
	return time.Duration(l.TimeoutMillis) * time.Millisecond
}

func loadSandbox(f field) SandboxLimits {
	f.only("timeout", "memory", "processes", "output", "file_size", "tmp_size")
	return SandboxLimits{
		TimeoutMillis: f.get("timeout").duration(defaultTimeout, MaxTimeout).Milliseconds(),
		MemoryBytes:   f.get("memory").size(1<<30, 1<<40),
		Processes:     f.get("processes").count(64, 32768),
		OutputBytes:   f.get("output").size(256<<10, 1<<20),
		FileBytes:     f.get("file_size").size(1<<30, 1<<40),
		TmpBytes:      f.get("tmp_size").size(256<<20, 1<<40),
	}
}
