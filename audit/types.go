package audit

import "github.com/twokey/twokey/api"

// Type says what happened.
type Type string

// Events of an action, other than its changes of status.
const (
	Reassessed       Type = "action.reassessed"
	TargetUnread     Type = "action.target_unread"
	Requeued         Type = "action.requeued"
	Held             Type = "action.held"
	Released         Type = "action.released"
	Accepted         Type = "action.accepted"
	Confirmed        Type = "action.confirmed"
	AttemptUncertain Type = "action.attempt_uncertain"
	Resent           Type = "action.resent"
	LookedUp         Type = "action.looked_up"
	LateAnswer       Type = "action.late_answer"
	VoteCast         Type = "vote.cast"
	VoteWithdrawn    Type = "vote.withdrawn"
	Edited           Type = "action.edited"
	Collected        Type = "action.collected"
	Dismissed        Type = "action.dismissed"
	Erased           Type = "action.erased"
	VoteRefused      Type = "vote.refused"
	GrantGiven       Type = "grant.given"
	GrantUsed        Type = "grant.used"
	// Restored says that the action was pending in a database that was restored.
	Restored Type = "action.restored"
)

// Events of a run.
const (
	RunOpened    Type = "run.opened"
	RunUsage     Type = "run.usage_reported"
	RunTainted   Type = "run.tainted"
	RunStopped   Type = "run.stopped"
	RunErased    Type = "run.erased"
	GrantRevoked Type = "grant.revoked"
)

// Events of the deployment as a whole.
const (
	DatabaseRestored Type = "database.restored"
	DatabaseMoved    Type = "database.moved"
	// CredentialsReinstated says that the operator let the credentials of a restored backup work again.
	CredentialsReinstated Type = "database.credentials_reinstated"
	SecretRotated         Type = "secret.rotated"
	// CataloguePublished says that an upstream lists other tools than before.
	CataloguePublished Type = "upstream.catalogue_published"
	// HistoryExported and LogExported say who began an export.
	HistoryExported Type = "history.exported"
	LogExported     Type = "audit.exported"
	// ChannelTested says that an admin asked for a test message.
	ChannelTested Type = "notification.test_requested"
)

// Events of people, agents and policy.
const (
	PolicyPublished Type = "policy.published"
	PersonAdded     Type = "person.added"
	PersonDisabled  Type = "person.disabled"
	PersonInvited   Type = "person.invited"
	PasswordSet     Type = "person.password_set"
	TokenCreated    Type = "person.token_created"
	SignedIn        Type = "person.signed_in"
	SignInFailed    Type = "person.sign_in_failed"
	SignedOut       Type = "person.signed_out"
	SetupLinkIssued Type = "setup.link_issued"
	PersonEnabled   Type = "person.enabled"
	AccessChanged   Type = "person.access_changed"
	PersonLinked    Type = "person.linked"
	PersonUnlinked  Type = "person.unlinked"
	AliasAdded      Type = "person.alias_added"
	PersonReset     Type = "person.reset"
	TokenRevoked    Type = "person.token_revoked"
	PersonRenamed   Type = "person.renamed"
	TimeZoneSet     Type = "person.time_zone_set"
	AgentChanged    Type = "agent.changed"
	AgentKeyRotated Type = "agent.key_rotated"
	AgentRevoked    Type = "agent.revoked"
	Paused          Type = "pause.set"
	Resumed         Type = "pause.lifted"
	AgentAdded      Type = "agent.added"
)

// Became returns the type of the event that records an action's new status.
func Became(status api.Status) Type { return Type("action." + status) }
