package models

import "github.com/twokey/twokey/api"

// RunIDPrefix starts the id of every run.
const RunIDPrefix = "run"

// Run is one task of an agent.
type Run struct {
	ID      string
	Agent   string
	Profile string
	// Identity is that of its actions.
	Identity string
	// NameDigest finds the run by its agent and name, since Name is masked and can be erased.
	NameDigest string
	// RequestDigest tells a retry of the request that opened it from another with the same name.
	RequestDigest string
	Name          string
	Task          string
	Narrowing     api.Narrowing `gorm:"serializer:canon"`
	CreatedAt     Instant       `gorm:"autoCreateTime:false"`

	// TaintedBy is an action of another run whose untrusted output this run was given.
	TaintedBy string

	Steps  int64
	Tokens int64
	// CostMicros is in millionths of the harness's unit.
	CostMicros int64

	StoppedAt  Instant
	StoppedBy  string
	StopReason string
	ErasedAt   Instant
}

// RunTotal is what a run has used of its budgets with one tool.
type RunTotal struct {
	RunID, Tool string
	// Calls counts the authorized actions that have had an effect or still may, and Parked those that were ever sent to review.
	Calls, Parked int64
}

// Grant is a reviewer's approval of later actions in one run.
type Grant struct {
	ID    string
	RunID string
	// ActionID is the action whose approval gave it.
	ActionID string
	PersonID string
	// Groups is what the reviewer belonged to at the time.
	Groups      []string `gorm:"column:group_names;serializer:canon"`
	Scope       api.GrantScope
	Tool        string
	Fingerprint string
	// Rules names the `ask` rules that it answers. Any other that matches still asks.
	Rules     []string `gorm:"serializer:canon"`
	Uses      int
	CreatedAt Instant `gorm:"autoCreateTime:false"`
	ExpiresAt Instant
	RevokedAt Instant
	// EndedBecause is set with RevokedAt, if the grant had ended when a policy was published.
	EndedBecause string
	Seal         string
}
