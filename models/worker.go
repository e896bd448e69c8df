package models

// Worker is what a running worker last said of itself. It checks only what the policy in force needs.
type Worker struct {
	ID     string `gorm:"primaryKey"`
	Host   string
	SeenAt Instant
	// SandboxFault is why the worker runs no commands, and SandboxRemedy what to do about it.
	SandboxFault, SandboxRemedy string
	// WorkspaceMarker is the same for workers that share their workspaces. WorkspaceFault is why there is none.
	WorkspaceMarker, WorkspaceFault string
	// UpstreamFaults says why each upstream that is down is so.
	UpstreamFaults map[string]string `gorm:"serializer:canon"`
	// MissingSecrets names the policy's ${SECRETS} that its environment lacks.
	MissingSecrets []string `gorm:"serializer:canon"`
}
