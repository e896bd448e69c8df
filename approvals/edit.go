package approvals

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// Edit changes arguments that the tool lists as editable. It starts a new revision, in
// which a worker runs the schema and the policy again and no earlier vote counts.
// It approves nothing: the editor votes on the result like anyone else.
func (s *Service) Edit(ctx context.Context, editor auth.Caller, id string, edit api.Edit) (*models.Action, error) {
	return s.review(ctx, editor, id, "edit", func(c *change, editor auth.Caller) error {
		if err := cmp.Or(requireDigest(edit.ReviewDigest), words.CheckText("comment", edit.Comment, words.MaxComment)); err != nil {
			return err
		}
		standing, err := c.standing()
		if err != nil {
			return err
		}
		inForce, err := c.store.PolicyIn(c.tx.DB)
		if err != nil {
			return err
		}
		a, handling := c.action, inForce.Handling(c.action.Tool)
		if err := standing.PermitsEdit(editor.Person, handling); err != nil {
			return err
		}
		// An edit digests the stored arguments afresh, and must not vouch for ones that were tampered with.
		if edit.ReviewDigest != a.ReviewDigest || !digest.Intact(a) {
			return errDigestMismatch
		}
		arguments, err := merge(a.Arguments, edit.Arguments, handling.Editable)
		if err != nil {
			return err
		}
		if err := c.preview(ctx, inForce, arguments); err != nil {
			return err
		}
		return c.applyEdit(editor, arguments, strings.TrimSpace(edit.Comment))
	})
}

func merge(arguments, changes jsontext.Value, editable []string) (jsontext.Value, error) {
	changes, err := canonicalArguments(changes)
	if err != nil {
		return nil, err
	}
	var fields, changed map[string]jsontext.Value
	if err := errors.Join(json.Unmarshal(arguments, &fields), json.Unmarshal(changes, &changed)); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		if !bytes.Equal(fields[name], changed[name]) && !slices.Contains(editable, name) {
			return nil, api.Problemf(api.ProblemNotEditable, "%q cannot be edited; only %s can.", name, words.Join(editable, "and"))
		}
		fields[name] = changed[name]
	}
	merged := canon.Marshal(fields)
	if bytes.Equal(merged, arguments) {
		return nil, api.Problemf(api.ProblemInvalidRequest, "The edit changes nothing.")
	}
	return merged, nil
}

// preview turns down an edit that would be denied, going by the targets as they were last
// read, so that a slip of the hand does not end the action. The worker has the last word.
func (c *change) preview(ctx context.Context, inForce *policy.Policy, arguments jsontext.Value) error {
	a := c.action
	if pause, err := store.PauseOn(c.tx.DB, a); pause != nil {
		return api.Problemf(api.ProblemNotEditable, "It cannot be edited until the pause is lifted. %s", pause.Reason)
	} else if err != nil {
		return err
	}
	reviewed, err := store.Revision(c.tx.DB, a.ID, a.Revision)
	if reviewed == nil {
		return err
	}
	proposal := digest.Proposal(a)
	proposal.Arguments = arguments
	assessment, err := inForce.Assess(ctx, proposal, policy.Recall(reviewed.Facts.Targets))
	if refusal, refused := errors.AsType[*policy.Refusal](err); refused {
		return api.Problemf(api.ProblemInvalidArguments, "The edit was not made. %s", cmp.Or(refusal.Plain, refusal.Reason))
	}
	if assessment == nil {
		return nil // It names another target, which only a worker can read.
	}
	verdict, err := assessment.Decide(c.usageBefore(c.now, assessment.Facts))
	if verdict.Decision == policy.Deny {
		return api.Problemf(api.ProblemInvalidArguments, "The edit was not made. %s", verdict.Denial())
	}
	return err
}

func (c *change) applyEdit(editor auth.Caller, arguments jsontext.Value, comment string) error {
	a, email := c.action, editor.Person.Email
	if a.OriginalArguments == nil {
		a.OriginalArguments = a.Arguments
	} else {
		a.InterimArguments = append(a.InterimArguments, a.Arguments)
	}
	// These followed from the old arguments, and must not describe the new ones if policy refuses them.
	a.Summary, a.AmountMinor, a.Currency, a.TargetDigest = "", 0, "", ""
	if err := c.tx.Where("action_id = ?", a.ID).Delete(&models.ActionTarget{}).Error; err != nil {
		return err
	}
	a.Arguments, a.EditedFingerprint = arguments, digest.Fingerprint(a.Tool, arguments)
	a.Editors, a.EditorAliases = votes.WithEditor(a.Editors, email), lists.Union(a.EditorAliases, editor.Person.Aliases)
	a.Revision++
	a.EditedRevision, a.ActionDigest, a.ReviewDigest, a.ApprovalsGiven = a.Revision, digest.Action(a), "", 0
	admit(c.tx, a.ID, selection.PersonAudience(email))
	if err := c.move(api.StatusSubmitted, cause{}); err != nil {
		return err
	}
	c.handOver()
	details := audit.Details{ActionDigest: a.ActionDigest, Groups: editor.Person.Groups, Via: editor.Via}
	return c.record(audit.Edited, details, &audit.Payload{Text: comment, Submission: &api.Submission{Tool: a.Tool, Arguments: arguments}})
}
