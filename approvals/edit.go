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
	"github.com/twokey/twokey/approvals/internal/draft"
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
	"github.com/twokey/twokey/policy/calls"
)

// Edit changes arguments that the tool lists as editable. It starts a new revision, in
// which a worker runs the schema and the policy again and no earlier vote counts.
// It approves nothing: the editor votes on the result like anyone else.
func (s *Service) Edit(ctx context.Context, editor auth.Caller, id string, changes api.Edit) (*models.Action, error) {
	for {
		command := edit{byCaller: byCaller{editor}, Edit: changes}
		if err := s.preview(ctx, id, &command); err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if action, err := s.review(ctx, editor, id, command); !errors.Is(err, errPolicyReplaced) {
			return action, err
		}
	}
}

type edit struct {
	byCaller
	api.Edit
	// preview holds the edited arguments against the targets as they were last read, so that a slip of the hand does not end
	// the action. It has no assessment if they name another target, which only a worker can read. The worker has the last word.
	preview evaluation
}

func (s *Service) preview(ctx context.Context, id string, c *edit) (err error) {
	e := &c.preview
	if e.seen, err = s.store.Get(ctx, c.caller, id); err != nil || c.caller.Person == nil {
		return err
	}
	if e.policy, err = s.store.Policy(ctx); err != nil {
		return err
	}
	reviewed, err := s.store.ReadRevision(ctx, e.seen)
	proposal := digest.Proposal(e.seen)
	proposal.Arguments, _ = merge(e.seen.Arguments, c.Arguments, e.policy.Handling(e.seen.Tool).Editable) // Its error is given in its turn.
	if reviewed == nil || proposal.Arguments == nil {
		return err
	}
	proposal.Clock = s.store.Clock(ctx)
	e.assessment, err = e.policy.Assess(ctx, proposal, policy.Recall(reviewed.Facts.Targets))
	e.refusal, _ = errors.AsType[*calls.Refusal](err)
	return nil
}

func (c edit) needs(_ store.State, now models.Instant) store.Needs {
	needs := c.voterNeeds()
	needs.Grants = true
	if c.preview.assessment != nil {
		needs.Windows, _ = windowsOf(c.preview.assessment, now)
	}
	return needs
}

func (c edit) decide(d *decision) error {
	return d.asVoter(c.caller, "edit", func(editor auth.Caller) error {
		if err := cmp.Or(checkReview(c.ReviewDigest, c.Comment), d.requirePolicy(c.preview.policy)); err != nil {
			return err
		}
		a, handling := d.Action, d.Policy.Handling(d.Action.Tool)
		if err := d.currentVotes().PermitsEdit(editor.Person, handling); err != nil {
			return err
		}
		// An edit digests the stored arguments afresh, and must not vouch for ones that were tampered with.
		if c.ReviewDigest != a.ReviewDigest || c.ReviewDigest != c.preview.seen.ReviewDigest || !digest.Intact(a) {
			return errDigestMismatch
		}
		arguments, err := merge(a.Arguments, c.Arguments, handling.Editable)
		if err := cmp.Or(err, d.permitsPreview(c.preview)); err != nil {
			return err
		}
		d.edit(editor, arguments, strings.TrimSpace(c.Comment))
		return nil
	})
}

func merge(arguments, changes jsontext.Value, editable []string) (jsontext.Value, error) {
	changes, err := draft.CanonicalArguments(changes)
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

// permitsPreview turns down an edit that would be denied.
func (d *decision) permitsPreview(preview evaluation) error {
	if pause := store.PauseRefusal(d.pause()); pause != nil {
		return api.Problemf(api.ProblemNotEditable, "It cannot be edited until the pause is lifted. %s", pause.Reason)
	}
	if refusal := preview.refusal; refusal != nil {
		return api.Problemf(api.ProblemInvalidArguments, "The edit was not made. %s", cmp.Or(refusal.Plain, refusal.Reason))
	}
	if preview.assessment == nil {
		return nil
	}
	if verdict := d.verdict(preview.assessment); verdict.Decision == policy.Deny {
		return api.Problemf(api.ProblemInvalidArguments, "The edit was not made. %s", verdict.Denial())
	}
	return nil
}

func (d *decision) edit(editor auth.Caller, arguments jsontext.Value, comment string) {
	a, email := d.Action, editor.Person.Email
	if a.OriginalArguments == nil {
		a.OriginalArguments = a.Arguments
	} else {
		a.InterimArguments = append(a.InterimArguments, a.Arguments)
	}
	// These followed from the old arguments, and must not describe the new ones if policy refuses them.
	a.Summary, a.AmountMinor, a.Currency, a.TargetDigest, d.ForgetTargets = "", 0, "", "", true
	a.Arguments, a.EditedFingerprint = arguments, digest.Fingerprint(a.Tool, arguments)
	a.Editors, a.EditorAliases = votes.WithEditor(a.Editors, email), lists.Union(a.EditorAliases, editor.Person.Holders()[1:])
	a.Revision++
	a.EditedRevision, a.ActionDigest, a.ReviewDigest, a.ApprovalsGiven = a.Revision, digest.Action(a), "", 0
	d.showTo(selection.PersonAudience(email))
	d.move(api.StatusSubmitted, cause{})
	d.enqueue()
	details := audit.Details{ActionDigest: a.ActionDigest, Groups: editor.Person.Groups, Via: editor.Via}
	d.record(audit.Edited, details, &audit.Payload{Text: comment, Submission: &api.Submission{Tool: a.Tool, Arguments: arguments}})
}
