package approvals

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// The recipes in this file are a stored format. Changing one voids every open approval.

// actionDigest is recomputed from the stored bytes. It is "" if those are no longer canonical JSON.
func actionDigest(a *models.Action) string {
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
	}{a.Agent, a.OnBehalfOf, a.Run, a.Tool, arguments})
}

// intact reports whether the action is still what was submitted.
func intact(a *models.Action) bool { return a.ActionDigest != "" && actionDigest(a) == a.ActionDigest }

func targetDigest(facts policy.Facts) string {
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

// reviewDigest covers all that a vote approves. It leaves out If-Match, since
// an ETag also changes with fields that no one watches.
func reviewDigest(a *models.Action, facts policy.Facts) string {
	return canon.Digest("review", struct {
		ID           string               `json:"id"`
		Revision     int                  `json:"revision"`
		ActionDigest string               `json:"action_digest"`
		TargetDigest string               `json:"target_digest"`
		Summary      string               `json:"summary"`
		HTTP         policy.Request       `json:"http,omitzero"`
		File         *policy.File         `json:"file,omitzero"`
		Command      *policy.Command      `json:"command,omitzero"`
		Fetch        *policy.Fetch        `json:"fetch,omitzero"`
		MCP          *policy.MCP          `json:"mcp,omitzero"`
		Stripe       *policy.StripeRefund `json:"stripe,omitzero"`
		// Editors is here so that no one can be struck off the list to make their approval suffice.
		Editors []string `json:"editors,omitempty"`
	}{
		a.ID, a.Revision, actionDigest(a), targetDigest(facts), facts.Summary,
		facts.Call.HTTP, facts.Call.File, facts.Call.Command, facts.Call.Fetch, facts.Call.MCP, facts.Call.Stripe, a.Editors,
	})
}

func sealedRevision(r models.Revision) []byte {
	return fmt.Appendf(nil, "%s %d %d %s %s", r.ActionID, r.Number, r.ReadAt, canon.DigestBytes(r.Arguments), canon.Marshal(r.Facts))
}

func genuine(r *models.Revision, keys *keyring.Keyring) bool {
	return keys.Sealed(keyring.Revision, sealedRevision(*r), r.Seal)
}

func fingerprint(tool string, arguments jsontext.Value) string {
	return canon.Digest("fingerprint", map[string]jsontext.Value{tool: arguments})
}

// claimsOf lists the targets that the action must have to itself. With none to
// name, identical calls take turns, so that a retry waits behind an unknown outcome.
func claimsOf(a *models.Action, facts policy.Facts) []string {
	if facts.Call.ReadOnly {
		return nil
	}
	var claims []string
	for _, target := range facts.Targets {
		if target.Lock {
			claims = append(claims, targetID(target.Key))
		}
	}
	// No file changes under a command, since the jail has checked its operands.
	claims = append(claims, lists.Map(facts.Call.Workspace().Keys(), targetID)...)
	if len(claims) == 0 {
		claims = fingerprints(a)
	}
	slices.Sort(claims)
	return slices.Compact(claims)
}

func targetID(key string) string { return canon.Digest("target key", key) }
