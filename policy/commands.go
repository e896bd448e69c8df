package policy

// Command is a call of run_shell.
type Command struct {
	Workspace Workspace `json:"workspace"`
	// Argv is exactly what runs, in WorkDir.
	Argv []string `json:"argv"`
	// Paths holds the operands that name files, each clean and in WorkDir.
	Paths  []string      `json:"paths"`
	Limits SandboxLimits `json:"limits"`
}

// loadCommands reads the `commands` section.
func loadCommands(field, SandboxLimits) []builtin { return nil }
