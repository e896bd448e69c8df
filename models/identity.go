package models

import "slices"

// Role is something a person may do. No role implies another.
type Role string

// The roles.
const (
	RoleReviewer Role = "reviewer"
	RoleAuditor  Role = "auditor"
	RoleAdmin    Role = "admin"
)

// Roles lists every role.
func Roles() []Role { return []Role{RoleReviewer, RoleAuditor, RoleAdmin} }

// Person is a human with an account.
type Person struct {
	ID string
	// Email is in lower case.
	Email        string
	Roles        []Role   `gorm:"serializer:canon"`
	Groups       []string `gorm:"column:group_names;serializer:canon"`
	PasswordHash string
	CreatedAt    Instant `gorm:"autoCreateTime:false"`
	DisabledAt   Instant
}

// Has reports whether the person is active and has the role. It is false for nil.
func (p *Person) Has(role Role) bool {
	return p != nil && p.DisabledAt == 0 && slices.Contains(p.Roles, role)
}

// CredentialKind says what a credential opens.
type CredentialKind string

// The kinds of credential.
const (
	CredentialSession    CredentialKind = "session"
	CredentialToken      CredentialKind = "token"
	CredentialInvitation CredentialKind = "invitation"
	CredentialSetup      CredentialKind = "setup"
)

// Credential is the hash of a secret that a person holds.
type Credential struct {
	Hash string `gorm:"primaryKey"`
	Kind CredentialKind
	// Label is what a person calls one of their tokens.
	Label     string
	PersonID  string
	CreatedAt Instant `gorm:"autoCreateTime:false"`
	// ExpiresAt is zero for a credential that lasts until it is revoked.
	ExpiresAt Instant
}

// SignInAttempt is a recent sign-in that has not succeeded.
type SignInAttempt struct {
	// Account is a digest, since people type passwords into the wrong box.
	Account string
	Address string
	At      Instant
}

// Agent is a program that proposes actions.
type Agent struct {
	Name    string `gorm:"primaryKey"`
	Profile string
	// Owner is the e-mail address of the person who answers for it, or empty.
	Owner     string
	KeyHash   string
	CreatedAt Instant `gorm:"autoCreateTime:false"`
	// RevokedAt is set while the agent has no valid key. None of its open actions then runs.
	RevokedAt Instant
}
