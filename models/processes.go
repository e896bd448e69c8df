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

// Server is what a running server last said of itself.
type Server struct {
	ID string `gorm:"primaryKey"`
	// Name is its host and the address that it listens on.
	Name   string
	SeenAt Instant
	// HeldBack is the version of the earlier policy that it started with and did not publish, or empty.
	HeldBack string
	// PolicyFault and CertificateFault are why it last refused to load each file, until a reload succeeds.
	PolicyFault, CertificateFault string
	// StorageFault is why its writes are refused.
	StorageFault string
}
