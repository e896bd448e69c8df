package api

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// Submission proposes a tool call, either as Tool and Arguments or as ToolCall.
type Submission struct {
	// ToolCall is the call exactly as a model emitted it, in any Format.
	ToolCall jsontext.Value `json:"tool_call,omitzero"`
	Tool     string         `json:"tool,omitzero"`
	// Arguments is an object, or a string that holds one.
	Arguments  jsontext.Value `json:"arguments,omitzero"`
	Reason     string         `json:"reason,omitzero"`
	Run        string         `json:"run,omitzero"`
	OnBehalfOf string         `json:"on_behalf_of,omitzero"`
}

// Vote is a reviewer's decision.
type Vote string

// The two votes.
const (
	Approve Vote = "approve"
	Reject  Vote = "reject"
)

// Ballot is a vote on the revision that ReviewDigest names.
type Ballot struct {
	Vote         Vote   `json:"vote"`
	ReviewDigest string `json:"review_digest"`
	Comment      string `json:"comment,omitzero"`
	// Grant extends an approval to the rest of the run, where policy offers that.
	Grant GrantScope `json:"grant,omitzero"`
}

// Edit changes some arguments of the revision that ReviewDigest names.
type Edit struct {
	// Arguments is an object with the new values. Arguments that it leaves out stay as they are.
	Arguments    jsontext.Value `json:"arguments"`
	ReviewDigest string         `json:"review_digest"`
	Comment      string         `json:"comment,omitzero"`
}

// Resolution settles an unknown outcome as StatusSucceeded or StatusFailed.
type Resolution struct {
	Outcome Status `json:"outcome"`
	Comment string `json:"comment"`
}

// Result is how a tool that the agent ran itself has ended: as StatusSucceeded or StatusFailed.
type Result struct {
	Outcome Status         `json:"outcome"`
	Output  jsontext.Value `json:"output,omitzero"`
}

// PolicyProposal asks that a policy be published, once a second person has approved it.
type PolicyProposal struct {
	// Source is the text of the policy file.
	Source string `json:"source"`
	// Commit names the revision that the file comes from. Twokey shows it, and does not check it.
	Commit string `json:"commit,omitzero"`
	Note   string `json:"note,omitzero"`
}

// ProposedPolicy is what came of a PolicyProposal.
type ProposedPolicy struct {
	Version string `json:"version"`
	// Action is the request that a second person decides. It is nil if the policy is in force.
	Action *Action `json:"action,omitzero"`
	// Published is true if it was put in force at once, as it is while the first admin sets things up.
	Published bool `json:"published"`
	// Warnings names the variables of the policy that are unset, or may be, where tools run.
	Warnings []string `json:"warnings,omitempty"`
}

// Page is one page of a list. NextCursor is nil on the last one.
type Page[T any] struct {
	Items      []T     `json:"items"`
	NextCursor *string `json:"next_cursor"`
}

// Tool describes a tool that the caller may propose.
type Tool struct {
	Name         string         `json:"name"`
	Description  string         `json:"description"`
	Effects      []string       `json:"effects"`
	Irreversible bool           `json:"irreversible"`
	Schema       jsontext.Value `json:"schema"`
	// RunBy is RunByAgent, or empty if Twokey runs the tool.
	RunBy string `json:"run_by,omitzero"`
}

// Event is one entry of the audit log.
type Event struct {
	ID int64 `json:"id"`
	// Position is the event's place in the sealed log, or nil until it is sealed.
	Position *int64    `json:"position"`
	At       time.Time `json:"at"`
	Type     string    `json:"type"`
	Actor    string    `json:"actor"`
	Action   string    `json:"action,omitzero"`
	// Details holds codes, rule names, amounts and digests, and never a user's text.
	Details jsontext.Value `json:"details"`
	// Payload holds the arguments, targets, comment or answer that the event is about.
	Payload jsontext.Value `json:"payload,omitzero"`
}

// AutoKeyPrefix starts an Idempotency-Key that a client invented to make its own retries safe.
// Any other key also says that the call is meant, even if an identical one has just been made.
const AutoKeyPrefix = "auto-"

// Format is a model vendor's shape for tool definitions, calls and results.
type Format string

// The vendors' shapes.
const (
	FormatOpenAI          Format = "openai"
	FormatOpenAIResponses Format = "openai-responses"
	FormatAnthropic       Format = "anthropic"
	FormatGemini          Format = "gemini"
	FormatBedrock         Format = "bedrock"
)

// WaitTool is the tool with which an MCP client collects the result of an action that had to wait.
const WaitTool = "twokey_wait"
