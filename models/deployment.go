package models

// Deployment is the one row that ties a database to its secret.
type Deployment struct {
	Singleton   int `gorm:"primaryKey;autoIncrement:false"`
	ID          string
	SecretCheck string
	Standby     Standby
	// RetiredKeys is what the audit log still needs of earlier secrets, encrypted under the present one.
	RetiredKeys []byte
}

// Standby says why no process may start on a database: its approvals may have run elsewhere. It is empty for a live one.
type Standby string

// The reasons for standing by.
const (
	StandbyBackup Standby = "backup"
	StandbyMoved  Standby = "moved"
)

// TableName tells gorm not to pluralize.
func (Deployment) TableName() string { return "deployment" }

// Policy is one version of the policy file. Every version is kept.
type Policy struct {
	Version string `gorm:"primaryKey"`
	Source  []byte
}

// Publication puts a policy in force. The one with the highest number counts.
type Publication struct {
	Number      int64 `gorm:"primaryKey;autoIncrement:false"`
	Version     string
	PublishedAt Instant
	Seal        string
}

// PauseScope says what a pause stops.
type PauseScope string

// The scopes of a pause.
const (
	PauseEverything PauseScope = "everything"
	PauseAgent      PauseScope = "agent"
	PauseTool       PauseScope = "tool"
)

// Pause keeps actions from running for as long as the row exists.
type Pause struct {
	Scope PauseScope `gorm:"primaryKey"`
	// Name is the agent's or the tool's, and empty for everything.
	Name     string `gorm:"primaryKey"`
	Reason   string
	PausedBy string
	PausedAt Instant
}

// Object names what is paused, as it reads inside a sentence.
func (p Pause) Object() string {
	if p.Scope == PauseEverything {
		return "everything"
	}
	return "the " + string(p.Scope) + " " + p.Name
}

// PauseOn returns the first of the pauses that covers an action, or nil. None covers a request, since an incident needs them.
func PauseOn(pauses []Pause, a *Action) *Pause {
	if a.IsRequest() {
		return nil
	}
	for i, p := range pauses {
		if p.Scope == PauseEverything || (p.Scope == PauseAgent && p.Name == a.Agent) || (p.Scope == PauseTool && p.Name == a.Tool) {
			return &pauses[i]
		}
	}
	return nil
}

// Catalogue is the tools that an MCP upstream last listed to a worker.
type Catalogue struct {
	Upstream string `gorm:"primaryKey"`
	// Config identifies the upstream's settings in the policy. The row counts only while they are in force.
	Config string
	// Tools is canonical JSON, and Digest its digest.
	Tools  []byte
	Digest string
	Seal   string
}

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
