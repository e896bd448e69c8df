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
	Email string
	// Name is what the person or their provider calls them, or empty. It proves nothing, so it is shown with the address.
	Name string
	// TimeZone is the IANA name of the zone that they chose, or empty to go by their browser's.
	TimeZone     string
	Roles        []Role   `gorm:"serializer:canon"`
	Groups       []string `gorm:"column:group_names;serializer:canon"`
	PasswordHash string
	CreatedAt    Instant `gorm:"autoCreateTime:false"`
	DisabledAt   Instant
	// GrantsEndedAt is when the person last lost, or got back, the standing to give grants. Earlier grants are void.
	GrantsEndedAt Instant
	// VotesEndedAt is when they were last disabled, enabled, reset or unlinked. Earlier approvals are void.
	VotesEndedAt Instant
	// Issuer and Subject are who the person is at a sign-in provider, or empty.
	Issuer, Subject string
	// Aliases holds the other addresses that a provider has given for them.
	Aliases []string `gorm:"serializer:canon"`
	// LinkSeenBy holds the addresses of the admin who saw the link with which the password was chosen, and who so could have used it.
	// It is empty if no admin did, and once someone else has confirmed that the link reached its person.
	LinkSeenBy []string `gorm:"serializer:canon"`
	// PasswordSuspended and SSOSuspended close each way of signing in, from a restore until the operator resumes.
	PasswordSuspended bool
	SSOSuspended      bool `gorm:"column:sso_suspended"`
	// VouchedAt is when a provider last signed them in.
	VouchedAt Instant
	// PasskeyAddedAt is when they last got a passkey, and PasskeySession when the session that added it began.
	PasskeyAddedAt, PasskeySession Instant
}

// Label is the person's name with their address, as in "Ana Lopez (ana@example.com)", or their address alone.
func (p *Person) Label() string {
	if p.Name == "" {
		return p.Email
	}
	return p.Name + " (" + p.Email + ")"
}

// Addresses lists every address that the person has had.
func (p *Person) Addresses() []string { return append([]string{p.Email}, p.Aliases...) }

// KnownAs reports whether the address is one of theirs.
func (p *Person) KnownAs(email string) bool { return slices.Contains(p.Addresses(), email) }

// Holders lists the addresses of everyone who may be using the account. Two accounts that share one never count as two people.
func (p *Person) Holders() []string { return append(p.Addresses(), p.LinkSeenBy...) }

// HeldByAny reports whether someone with one of the addresses may be using the account.
func (p *Person) HeldByAny(addresses []string) bool {
	return slices.ContainsFunc(addresses, func(email string) bool { return p.KnownAs(email) || slices.Contains(p.LinkSeenBy, email) })
}

// Unconfirmed reports whether the account is in use, and no one has confirmed yet that its link reached its person.
func (p *Person) Unconfirmed() bool { return len(p.LinkSeenBy) > 0 && p.Joined() && p.DisabledAt == 0 }

// Joined reports whether the person has chosen a password or come in through a provider.
func (p *Person) Joined() bool { return p.PasswordHash != "" || p.Subject != "" }

// Status is "disabled", "no role", "invited", "unconfirmed" or "active".
func (p *Person) Status() string {
	switch {
	case p.DisabledAt != 0:
		return "disabled"
	case len(p.Roles) == 0:
		return "no role"
	case !p.Joined():
		return "invited"
	case p.Unconfirmed():
		return "unconfirmed"
	}
	return "active"
}

// RoleNames lists the person's roles as text.
func (p *Person) RoleNames() []string {
	names := make([]string, len(p.Roles))
	for i, role := range p.Roles {
		names[i] = string(role)
	}
	return names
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
	// CredentialSpentFlow opens nothing: it marks a single sign-on, or a passkey's challenge, as used.
	CredentialSpentFlow CredentialKind = "spent_flow"
	// CredentialGroupsSent opens nothing either: it marks that the sign-in provider has sent its groups claim for someone.
	CredentialGroupsSent CredentialKind = "groups_sent"
	// CredentialSlack is a linked Slack account. It is no secret: Slack says who has clicked.
	CredentialSlack CredentialKind = "slack"
	// CredentialSlackOffer and CredentialSlackAnswer are the two codes that link one. Their SignedInAt is when the session that asked began.
	CredentialSlackOffer  CredentialKind = "slack_offer"
	CredentialSlackAnswer CredentialKind = "slack_answer"
	// CredentialSlackTicket lets one confirmation in Slack be sent once.
	CredentialSlackTicket CredentialKind = "slack_ticket"
)

// Credential is the hash of a secret that a person holds.
type Credential struct {
	Hash string `gorm:"primaryKey"`
	Kind CredentialKind
	// Label is what a person calls one of their tokens, or names a Slack account.
	Label     string
	PersonID  string
	CreatedAt Instant `gorm:"autoCreateTime:false"`
	// ExpiresAt is zero for a credential that lasts until it is revoked.
	ExpiresAt Instant
	// SignedInAt is when a session's person proved who they are, or zero if that is not known.
	SignedInAt Instant
	// PasskeyID names the passkey that began a session, or is empty.
	PasskeyID string
	// UsedAt is about when they last did something with it.
	UsedAt Instant
	// Suspended is set on a token or a Slack link from a backup, until the operator resumes.
	Suspended bool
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
	// LastRevokedAt outlasts a restoration, so that nothing which was submitted before it runs.
	LastRevokedAt Instant
	// ChangedAt is when the profile or the owner was last changed. Earlier grants are void.
	ChangedAt Instant
	// KeySuspended is set while the key is from a backup, and the operator has not resumed.
	KeySuspended bool
}

// SentForm records that a console form was submitted, so that it is acted on once.
type SentForm struct {
	// ID is a MAC of what was submitted, under a key that only the form's own id gives.
	ID     string
	SentAt Instant
	// Done is false while the form is being acted on, and for good if its server stopped meanwhile.
	Done bool
	// Result is encrypted under another such key. It is nil until the form is done, and again soon after.
	Result []byte
}
