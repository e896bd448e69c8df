// Package digest holds the recipes of the digests, keys and seals that identify an action and what people approved.
package digest

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// The recipes in this file are a stored format. Changing one voids every open approval.

// Action is recomputed from the stored bytes. It is "" if those are no longer canonical JSON.
func Action(a *models.Action) string {
	arguments, err := canon.Parse(a.Arguments)
	if err != nil || !bytes.Equal(arguments, a.Arguments) {
		return ""
	}
	return canon.Digest("action", struct {
		Agent      string         `json:"agent"`
		OnBehalfOf string         `json:"on_behalf_of"`
		Run        string         `json:"run"`
		Tool       string         `json:"tool"`
		Arguments  jsontext.Value `json:"arguments"`
		// These two are absent unless a person's access token was sent.
		Identity string   `json:"identity,omitzero"`
		Aliases  []string `json:"aliases,omitempty"`
	}{a.Agent, a.OnBehalfOf, a.Run, a.Tool, arguments, a.Identity, a.IdentityAliases})
}

// Intact reports whether the action is still what was submitted.
func Intact(a *models.Action) bool { return a.ActionDigest != "" && Action(a) == a.ActionDigest }

// Target covers the watched state of the targets, and the amount.
func Target(facts calls.Facts) string {
	type watched struct {
		Key   string         `json:"key"`
		State jsontext.Value `json:"state"`
	}
	targets := make([]watched, len(facts.Targets))
	for i, target := range facts.Targets {
		targets[i] = watched{target.Key, target.State()}
	}
	return canon.Digest("target", struct {
		Targets []watched   `json:"targets"`
		Amount  *api.Amount `json:"amount"`
	}{targets, facts.Amount})
}

// Review covers all that a vote approves. It leaves out If-Match, since
// an ETag also changes with fields that no one watches.
func Review(a *models.Action, facts calls.Facts) string {
	return ReviewOf(a, Action(a), Target(facts), facts)
}

// ReviewOf is Review for a caller that has just worked out the other two digests.
func ReviewOf(a *models.Action, actionDigest, targetDigest string, facts calls.Facts) string {
	return canon.Digest("review", struct {
		ID           string              `json:"id"`
		Revision     int                 `json:"revision"`
		ActionDigest string              `json:"action_digest"`
		TargetDigest string              `json:"target_digest"`
		Summary      string              `json:"summary"`
		HTTP         calls.Request       `json:"http,omitzero"`
		File         *calls.File         `json:"file,omitzero"`
		Command      *calls.Command      `json:"command,omitzero"`
		Fetch        *calls.Fetch        `json:"fetch,omitzero"`
		MCP          *calls.MCP          `json:"mcp,omitzero"`
		Stripe       *calls.StripeRefund `json:"stripe,omitzero"`
		// Editors is here so that no one can be struck off the list to make their approval suffice.
		Editors []string `json:"editors,omitempty"`
	}{
		a.ID, a.Revision, actionDigest, targetDigest, facts.Summary,
		facts.Call.HTTP, facts.Call.File, facts.Call.Command, facts.Call.Fetch, facts.Call.MCP, facts.Call.Stripe, a.Editors,
	})
}

// Fingerprint identifies a call, whoever makes it.
func Fingerprint(tool string, arguments jsontext.Value) string {
	return canon.Digest("fingerprint", map[string]jsontext.Value{tool: arguments})
}

// Claims lists the targets that the action must have to itself. With none to
// name, identical calls take turns, so that a retry waits behind an unknown outcome.
func Claims(a *models.Action, facts calls.Facts) []string {
	if facts.Call.ReadOnly {
		return nil
	}
	var claims []string
	for _, target := range facts.Targets {
		if target.Lock {
			claims = append(claims, TargetID(target.Key))
		}
	}
	// No file changes under a command, since the jail has checked its operands.
	claims = append(claims, lists.Map(facts.Call.Workspace().Keys(), TargetID)...)
	if len(claims) == 0 {
		claims = Fingerprints(a)
	}
	slices.Sort(claims)
	return slices.Compact(claims)
}

// TargetID is the name under which a target is claimed and indexed.
func TargetID(key string) string { return canon.Digest("target key", key) }

// Fingerprints identifies the action's call, as it was submitted and as it was edited.
func Fingerprints(a *models.Action) []string {
	if a.EditedFingerprint == "" {
		return []string{a.Fingerprint}
	}
	return []string{a.Fingerprint, a.EditedFingerprint}
}

// ExactCall identifies a call however it is spelt. The action's stored fingerprint will not do, since no digest covers it.
func ExactCall(inForce *policy.Policy, a *models.Action) string {
	return Fingerprint(a.Tool, inForce.Spelling(Proposal(a)))
}

// Proposal returns the action as the policy is asked about it.
func Proposal(a *models.Action) policy.Proposal {
	return policy.Proposal{
		Agent: a.Agent, Profile: a.Profile, Run: a.Run, OnBehalfOf: a.OnBehalfOf, Tool: a.Tool, Arguments: a.Arguments, Reason: a.Reason,
		Identity: a.Identity, RunID: a.RunID, Untrusted: a.TaintedBy != "", SubmittedAt: a.CreatedAt.Time(),
	}
}

// ArgumentHistory returns the agent's arguments, followed by those of each edit.
func ArgumentHistory(a *models.Action) []jsontext.Value {
	if a.OriginalArguments == nil {
		return []jsontext.Value{a.Arguments}
	}
	return slices.Concat([]jsontext.Value{a.OriginalArguments}, a.InterimArguments, []jsontext.Value{a.Arguments})
}

// ActionWith returns the action digest that the action had with other arguments.
func ActionWith(a *models.Action, arguments jsontext.Value) string {
	then := *a
	then.Arguments = arguments
	return Action(&then)
}

// RunName finds a run by its name, even once that has been masked or erased.
func RunName(origin models.Origin, name string) string {
	return canon.Digest("run name", []string{origin.String(), name})
}

// The kinds of repeat key.
const (
	ByHeader = "key:"
	ByCallID = "call:"
	ByJoin   = "join:"
)

// CallKey makes the tool's idempotency key from the agent's, so that it is the same even in
// a database that has forgotten the action. The recipe is a stored format: tools remember its results.
func CallKey(a *models.Action) string {
	digest := canon.Digest("call key", struct {
		Agent     string         `json:"agent"`
		Key       string         `json:"key"`
		Tool      string         `json:"tool"`
		Arguments jsontext.Value `json:"arguments"`
		Revision  int            `json:"revision"`
	}{a.Origin().String(), strings.TrimPrefix(a.RepeatKey, ByHeader), a.Tool, a.Arguments, a.Revision})
	// It is as long as a UUID, which is the most that some tools take.
	return "key_" + strings.TrimPrefix(digest, "sha256:")[:32]
}
