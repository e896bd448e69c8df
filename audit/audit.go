// Package audit keeps the tamper-evident log: it appends events inside the
// transactions that they describe, seals them into a Merkle tree, and verifies the result.
package audit

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// Log is a deployment's audit log.
type Log struct {
	db     *models.DB
	keys   *keyring.Keyring
	signer checkpointSigner

	deploymentID string
	// retired holds the keys of earlier secrets, oldest first.
	retired []retiredKeys
	// request is set by Under.
	request string
}

// Under returns the same log for the effects of a request. Every event that it appends names that request.
func (l *Log) Under(requestID string) *Log {
	under := *l
	under.request = requestID
	return &under
}

// New returns the log of a deployment.
func New(db *models.DB, keys *keyring.Keyring, deploymentID string) (*Log, error) {
	signer, err := newCheckpointSigner(keys, "twokey/"+deploymentID)
	return &Log{db: db, keys: keys, signer: signer, deploymentID: deploymentID}, err
}

// Keys returns the deployment's keys, for those who seal rows of their own beside the log's.
func (l *Log) Keys() *keyring.Keyring { return l.keys }

// Entry is an event to append.
type Entry struct {
	Type Type
	// Actor is "person:EMAIL", "agent:NAME", Operator or System.
	Actor    string
	ActionID string
	Details  Details
	Payload  *Payload
}

// Actors that are not accounts.
const (
	// Operator is whoever runs a command with the deployment's secret.
	Operator = "operator"
	System   = "system"
)

// Details is what an event itself holds. It can never be erased, so it holds names and never values.
type Details struct {
	Status        api.Status  `json:"status,omitzero"`
	Code          string      `json:"code,omitzero"`
	Revision      int         `json:"revision,omitzero"`
	Tool          string      `json:"tool,omitzero"`
	ArgumentNames []string    `json:"argument_names,omitempty"`
	Amount        *api.Amount `json:"amount,omitzero"`
	Rules         []string    `json:"rules,omitempty"`
	PolicyVersion string      `json:"policy_version,omitzero"`
	ActionDigest  string      `json:"action_digest,omitzero"`
	TargetDigest  string      `json:"target_digest,omitzero"`
	ReviewDigest  string      `json:"review_digest,omitzero"`
	Deadline      time.Time   `json:"deadline,omitzero"`
	DuplicateOf   string      `json:"duplicate_of,omitzero"`
	// Replaces names the earlier action that a submission might have been a resend of, and TaintedBy the one whose output a run was given.
	Replaces  string `json:"replaces,omitzero"`
	TaintedBy string `json:"tainted_by,omitzero"`
	// IdempotencyKey is the key that a call was sent with.
	IdempotencyKey string `json:"idempotency_key,omitzero"`
	Attempt        int    `json:"attempt,omitzero"`
	ToolStatus     int    `json:"tool_status,omitzero"`
	// ByAgent is true if the agent runs the tool itself, and reports its result.
	ByAgent bool `json:"by_agent,omitzero"`
	// Truncated is true if the payload holds only the start of the tool's answer.
	Truncated bool `json:"truncated,omitzero"`

	RunID      string         `json:"run_id,omitzero"`
	Narrowing  api.Narrowing  `json:"narrowing,omitzero"`
	Usage      api.Usage      `json:"usage,omitzero"`
	Findings   []api.Finding  `json:"findings,omitempty"`
	GrantID    string         `json:"grant_id,omitzero"`
	GrantScope api.GrantScope `json:"grant_scope,omitzero"`

	VoteID string   `json:"vote_id,omitzero"`
	Vote   api.Vote `json:"vote,omitzero"`
	// NeedsPasskey is true while the action waits for approvals that must be signed. Signature is that of one.
	NeedsPasskey bool                   `json:"needs_passkey,omitzero"`
	Signature    *passkey.VoteSignature `json:"passkey_signature,omitzero"`
	// Votes says, as a call starts, which approvals it runs on, and why every other vote does not count.
	Votes []CountedVote `json:"votes,omitempty"`
	// Via is the kind of credential that a person used.
	Via models.CredentialKind `json:"via,omitzero"`

	// NoteID names a note, a question or an answer, and Answers the question of an answer.
	NoteID  string `json:"note_id,omitzero"`
	Answers string `json:"answers,omitzero"`

	// Tools names those that a catalogue adds, withdraws or gives another schema.
	Tools           []string `json:"tools,omitempty"`
	CatalogueDigest string   `json:"catalogue_digest,omitzero"`

	// PolicyMeaning is a digest of a proposed policy without its layout and comments.
	PolicyMeaning string `json:"policy_meaning,omitzero"`
	// Request is the id of an admin's request, in its own events and in those of its effects.
	Request string `json:"request,omitzero"`
	// Subject is the person, agent or upstream that the event is about.
	Subject string        `json:"subject,omitzero"`
	Roles   []models.Role `json:"roles,omitempty"`
	Groups  []string      `json:"groups,omitempty"`
	Profile string        `json:"profile,omitzero"`
	Owner   string        `json:"owner,omitzero"`
	Issuer  string        `json:"issuer,omitzero"`
	Alias   string        `json:"alias,omitzero"`
	// LinkSeenBy holds the addresses of whoever may have seen an invitation or reset link.
	LinkSeenBy []string `json:"link_seen_by,omitempty"`
	// Client is the OAuth client whose access token a submission came with, and Identity a digest of that token's person.
	Client   string `json:"client,omitzero"`
	Identity string `json:"identity,omitzero"`

	// Passkey is the key that was added. PasskeyID names one that was removed, or used to sign in.
	Passkey   *passkey.Key `json:"passkey,omitzero"`
	PasskeyID string       `json:"passkey_id,omitzero"`

	// SlackWorkspace and SlackUser are the ids of a Slack account that was linked or unlinked.
	SlackWorkspace string `json:"slack_workspace,omitzero"`
	SlackUser      string `json:"slack_user,omitzero"`

	// Format and Filter say what an export was asked for.
	Format string            `json:"format,omitzero"`
	Filter map[string]string `json:"filter,omitempty"`

	// Origin is how a policy came to be published. It is empty for a server's file.
	Origin Origin `json:"origin,omitzero"`

	// RetiredKey is the public key of the checkpoints from before a rotation.
	RetiredKey string `json:"retired_key,omitzero"`
}

// Origin is a way in which a policy is published, other than from a server's file.
type Origin string

// The origins.
const (
	FromProposal Origin = "proposal"
	FromCommand  Origin = "command"
)

// CountedVote is one vote in the last tally before a call.
type CountedVote struct {
	ID        string        `json:"id"`
	Voter     string        `json:"voter"`
	Seats     []api.Seat    `json:"seats,omitempty"`
	Uncounted api.Uncounted `json:"uncounted,omitzero"`
}

// Payload is the users' data that an event is about. It is stored apart, so that it can be erased.
type Payload struct {
	Submission *api.Submission `json:"submission,omitzero"`
	// Aliases holds the unverified addresses in the submission's access token.
	Aliases []string     `json:"aliases,omitempty"`
	Facts   *calls.Facts `json:"facts,omitzero"`
	// Reasons is why an action was sent to review, in the words of its rules.
	Reasons []calls.Reason `json:"reasons,omitempty"`
	// Text is a comment, a note, a refusal or an error.
	Text   string         `json:"text,omitzero"`
	Output jsontext.Value `json:"output,omitzero"`
	// StructuredOutput is an upstream's structured content, where that says more than Output.
	StructuredOutput jsontext.Value `json:"structured_output,omitzero"`
	// Reference is the tool's own id for what it did, where Output is not its whole answer.
	Reference string `json:"reference,omitzero"`
	Address   string `json:"address,omitzero"`
	// Filter holds the parts of an export's filter that are free text.
	Filter map[string]string `json:"filter,omitempty"`
}

// body is the part of an event that is hashed into the tree.
type body = bodyWith[jsontext.Value]

type bodyWith[D any] struct {
	// Nonce makes every event unique, so that a copy of one can be refused.
	Nonce    string    `json:"nonce"`
	At       time.Time `json:"at"`
	Type     Type      `json:"type"`
	Actor    string    `json:"actor"`
	ActionID string    `json:"action,omitzero"`
	Details  D         `json:"details"`
	Payload  string    `json:"payload,omitzero"`
}

// Append writes an event in the caller's transaction. If the event cannot be written, the transaction fails.
func (l *Log) Append(tx *models.Tx, entry Entry) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	entry.Details.Request = cmp.Or(entry.Details.Request, l.request)
	event := l.Encode(entry, now)
	var b models.Batch
	b.InsertEvents(event)
	if entry.Type == HistoryExported && event.Payload != nil {
		b.Exec("INSERT INTO export_payloads (event_id, exported_at) VALUES ((SELECT id FROM events WHERE seal = ?), ?)", event.Seal, now)
	}
	return tx.Send(&b)
}

// Encode returns the rows of an event, for a caller that writes many at once.
func (l *Log) Encode(entry Entry, now models.Instant) (event models.LoggedEvent) {
	b := bodyWith[*Details]{
		Nonce: rand.Text(), At: now.Time(), Type: entry.Type, Actor: entry.Actor,
		ActionID: entry.ActionID, Details: &entry.Details,
	}
	if entry.Payload != nil {
		event.Payload = &models.Payload{Salt: rand.Text(), Body: canon.Marshal(entry.Payload)}
		b.Payload = payloadDigest(event.Payload)
	}
	event.ActionID, event.Body = entry.ActionID, canon.Marshal(b)
	event.Seal = l.keys.Seal(keyring.Event, event.Body)
	return event
}

func payloadDigest(payload *models.Payload) string {
	return "hmac-sha256:" + hex.EncodeToString(keyring.MAC([]byte(payload.Salt), payload.Body))
}

func (l *Log) authentic(event models.Event) bool {
	return keyring.SealedWith(l.eventKey(event), event.Body, event.Seal)
}

// ErasePayloads deletes the payloads of an action's events, and with them the keys of their digests.
func (l *Log) ErasePayloads(tx *models.Tx, actionID string) error {
	return tx.Exec("DELETE FROM payloads WHERE event_id IN (SELECT id FROM events WHERE action_id = ?)", actionID).Error
}

// EraseExportPayloads deletes the searches and targets that exports were filtered by before a time.
func (l *Log) EraseExportPayloads(ctx context.Context, before models.Instant) error {
	const due = "FROM export_payloads WHERE exported_at < ?"
	// Retention asks all the time, and most times need no write.
	var some bool
	if err := l.db.Read(ctx).Raw("SELECT EXISTS (SELECT 1 "+due+")", before).Scan(&some).Error; err != nil || !some {
		return err
	}
	return l.db.Write(ctx, func(tx *models.Tx) error {
		return errors.Join(
			tx.Exec("DELETE FROM payloads WHERE event_id IN (SELECT event_id "+due+")", before).Error,
			tx.Exec("DELETE "+due, before).Error,
		)
	})
}

// Type says what happened.
type Type string

// Events of an action, other than its changes of status.
const (
	Reassessed       Type = "action.reassessed"
	StepOpened       Type = "action.step_opened"
	Escalated        Type = "action.escalated"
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
	// AdminsAlerted holds, in its payload, something that the admins were told.
	AdminsAlerted Type = "admins.alerted"
)

// PolicyProposed says that an admin proposed a policy.
const PolicyProposed Type = "policy.proposed"

// PolicyFileProposed says that a server made a proposal of its policy file.
const PolicyFileProposed Type = "policy.file_proposed"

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
	PersonConfirmed Type = "person.confirmed"
	PersonEnabled   Type = "person.enabled"
	AccessChanged   Type = "person.access_changed"
	PersonLinked    Type = "person.linked"
	PersonUnlinked  Type = "person.unlinked"
	AliasAdded      Type = "person.alias_added"
	PersonReset     Type = "person.reset"
	TokenRevoked    Type = "person.token_revoked"
	PasskeyAdded    Type = "person.passkey_added"
	PasskeyRemoved  Type = "person.passkey_removed"
	SlackLinked     Type = "person.slack_linked"
	SlackUnlinked   Type = "person.slack_unlinked"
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
