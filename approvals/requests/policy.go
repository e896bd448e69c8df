package requests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/replay"
)

// PublishPolicy puts a policy in force. Its target is the policy that it replaces.
type PublishPolicy struct {
	Source string `json:"source"`
	Commit string `json:"commit,omitzero"`
}

// Kind is the Change's.
func (PublishPolicy) Kind() string { return "publish_policy" }

// Command is the Change's.
func (PublishPolicy) Command() string { return "twokey policy publish FILE" }

// Version is what the policy would be published as.
func (c PublishPolicy) Version() string { return canon.DigestBytes([]byte(c.Source)) }

// Replaced is the document of a proposal's target. Only its version is watched, since a replay is out of date with the next action.
type Replaced struct {
	// Version and Source are empty if no policy is in force, or none that can be trusted.
	Version string         `json:"version"`
	Source  string         `json:"source"`
	Replay  replay.Preview `json:"replay"`
}

const policyTarget = models.RequestPrefix + "policy"

// ReplacedIn returns what a proposal's facts say of the policy in force. It returns nil for any other action.
func ReplacedIn(facts calls.Facts) *Replaced {
	var replaced Replaced
	if len(facts.Targets) != 1 || facts.Targets[0].Key != policyTarget || json.Unmarshal(facts.Targets[0].Document, &replaced) != nil {
		return nil
	}
	return &replaced
}

// Assess is the Change's.
func (c PublishPolicy) Assess(w Work) (Assessment, error) {
	inForce, err := w.Admin.InForce(w.Tx.DB)
	if err != nil {
		return Assessment{}, err
	}
	if inForce.Version == c.Version() {
		return Assessment{}, api.Problemf(api.ProblemInvalidRequest, "That policy has been published in another way.")
	}
	candidate, err := w.compiled(c)
	if err != nil {
		return Assessment{}, err
	}
	variables, err := w.Admin.VariableWarnings(w.Tx, candidate)
	if err != nil {
		return Assessment{}, err
	}
	document, err := w.replacedBy(candidate, inForce)
	return Assessment{Reason: "No admin changes the policy alone.", Facts: calls.Facts{
		Summary:     "Publish the policy " + policy.ShortVersion(candidate.Version),
		Consequence: "It applies at once, to waiting actions too. A policy can also run programs on the workers and send out their secrets, so read every changed line.",
		Labelled:    c.labelled(candidate, variables),
		Targets: []calls.Target{{
			Name: "policy", Key: policyTarget, Lock: true, Document: document,
			Watched: map[string]jsontext.Value{"version": canon.Marshal(inForce.Version)},
		}},
	}}, err
}

// maxWarnings is how many of a file's likely mistakes its card lists.
const maxWarnings = 5

func (c PublishPolicy) labelled(candidate *policy.Policy, variables []string) (facts []calls.Fact) {
	if c.Commit != "" {
		facts = append(facts, calls.Fact{Label: "Commit (unverified)", Value: c.Commit})
	}
	if len(variables) > 0 {
		facts = append(facts, calls.Fact{Label: "Variables, when it went to review", Value: strings.Join(variables, " ")})
	}
	for i, warning := range candidate.Warnings[:min(len(candidate.Warnings), maxWarnings)] {
		facts = append(facts, calls.Fact{Label: fmt.Sprintf("Likely mistake %d of %d", i+1, len(candidate.Warnings)), Value: warning.Error()})
	}
	return facts
}

// Apply is the Change's.
func (c PublishPolicy) Apply(w Work) (Effect, error) {
	candidate, err := w.compiled(c)
	if err != nil {
		return Effect{}, err
	}
	_, err = w.Admin.PublishIn(w.Tx, candidate, admin.Publisher{Actor: w.By.Actor(), Origin: audit.FromProposal, Request: w.RequestID})
	return Effect{}, err
}

// prepared is what is too slow to work out while the store waits.
type prepared struct {
	candidate  *policy.Policy
	unloadable bool
	// replaced is nil until the candidate has been replayed.
	replaced *Replaced
}

// prepare is returned as an error by work that lacks something. Its transaction is undone, this is run, and the work begins again.
type prepare func() error

func (prepare) Error() string { return "the work needs something prepared outside its transaction" }

func (w Work) compiled(c PublishPolicy) (*policy.Policy, error) {
	if ready := w.prepared.candidate; ready != nil && ready.Version == c.Version() {
		return ready, nil
	}
	if w.prepared.unloadable { // The faults quote the file, and notifications repeat how a request ended.
		return nil, api.Problemf(api.ProblemInvalidRequest, "This version of Twokey cannot load the policy. `twokey policy check` says why.")
	}
	return nil, prepare(func() error {
		candidate, err := policy.Load([]byte(c.Source))
		w.prepared.candidate, w.prepared.unloadable = candidate, err != nil
		return nil
	})
}

// replacedBy returns the target's document. A candidate is replayed once for each policy that it would replace.
func (w Work) replacedBy(candidate *policy.Policy, inForce models.Policy) (jsontext.Value, error) {
	if ready := w.prepared.replaced; ready != nil && ready.Version == inForce.Version {
		return canon.Marshal(ready), nil
	}
	shown, err := models.Find[models.Revision](w.Tx.Where("action_id = ?", w.RequestID).Order("number DESC"))
	if err != nil {
		return nil, err
	}
	if shown != nil && w.Store.GenuineRevision(shown) {
		if replaced := ReplacedIn(shown.Facts); replaced != nil && replaced.Version == inForce.Version {
			return shown.Facts.Targets[0].Document, nil
		}
	}
	return nil, prepare(func() error {
		preview, err := w.Admin.Preview(w.Ctx, candidate, admin.DefaultBounds())
		w.prepared.replaced = &Replaced{Version: inForce.Version, Source: policy.Text(inForce.Source), Replay: preview}
		return err
	})
}

// maxFaults is how many of a file's faults a refusal lists.
const maxFaults = 50

func requireLoadable(file []byte) error {
	_, err := policy.Load(file)
	faults, faulty := errors.AsType[policy.Problems](err)
	if !faulty {
		return err
	}
	listed := faults[:min(len(faults), maxFaults)].Error()
	if len(faults) > maxFaults {
		listed += fmt.Sprintf("\nand %d more", len(faults)-maxFaults)
	}
	return api.Problemf(api.ProblemInvalidRequest, "The policy cannot be loaded:\n%s", models.Storable(listed))
}

// RequirePolicyApproval makes a server's file only a proposal. Call it before the service is shared.
func (s *Service) RequirePolicyApproval() { s.policyApproval = true }

// Proposed is what came of proposing a policy.
type Proposed struct {
	Version string
	// Request is nil if the policy is in force. Published is then true unless it was so already.
	Request   *models.Action
	Published bool
	// Warnings is about the variables of an admin's proposal.
	Warnings []string
}

// maxOpenProposals bounds those of one admin, since each is replayed again at every publication.
const maxOpenProposals = 10

// ProposePolicy asks, for an admin, that a policy file be published. If the same proposal of theirs is open, it returns that.
func (s *Service) ProposePolicy(ctx context.Context, by auth.Caller, file []byte, commit, note string) (proposed Proposed, err error) {
	commit = strings.TrimSpace(commit)
	err = cmp.Or(by.Require(models.RoleAdmin), words.CheckText("commit", commit, words.MaxName), words.CheckText("note", note, words.MaxComment))
	if err != nil {
		return proposed, err
	}
	if err := requireLoadable(file); err != nil {
		return proposed, err
	}
	change := PublishPolicy{Source: policy.Text(file), Commit: commit}
	err = s.work(ctx, by, func(w Work) error {
		proposed = Proposed{Version: change.Version()}
		inForce, err := s.admin.InForce(w.Tx.DB)
		if err != nil || policy.Text(inForce.Source) == change.Source {
			proposed.Version = inForce.Version
			return err
		}
		candidate, err := w.compiled(change)
		if err != nil {
			return err
		}
		if proposed.Warnings, err = s.admin.VariableWarnings(w.Tx, candidate); err != nil {
			return err
		}
		if proposed.Published, err = s.mayPublishAlone(w); err != nil {
			return err
		}
		if proposed.Published {
			_, err = change.Apply(w)
			return err
		}
		proposed.Request, err = w.propose(change, candidate, note)
		return err
	})
	return proposed, err
}

// propose makes an admin's proposal, unless the same one is open.
func (w Work) propose(change PublishPolicy, candidate *policy.Policy, note string) (*models.Action, error) {
	var proposer string
	if w.By.Person != nil {
		proposer = w.By.Person.Email
	}
	var open []string
	own := pending(w.Tx.DB).Where("tool = ? AND on_behalf_of = ?", models.RequestPrefix+change.Kind(), proposer)
	if err := own.Pluck("id", &open).Error; err != nil {
		return nil, err
	}
	request, err := w.ask(w.By.Actor(), change, note)
	if err != nil || slices.Contains(open, request.ID) {
		return request, err
	}
	if len(open) >= maxOpenProposals {
		return nil, api.Problemf(api.ProblemInvalidRequest, "%d of your proposals are waiting, which is the most. Have some decided, or cancel them.", maxOpenProposals)
	}
	return request, w.Admin.NoteProposal(w.Tx, audit.PolicyProposed, w.By.Actor(), candidate, request.ID)
}

// PublishAlone is for the command line, which needs no second person. Once set-up is over, the admins are told instead.
func (s *Service) PublishAlone(ctx context.Context, next *policy.Policy) (published bool, err error) {
	err = s.work(ctx, auth.Operator(), func(w Work) (err error) {
		published, err = s.admin.PublishIn(w.Tx, next, admin.Publisher{Actor: audit.Operator, Origin: audit.FromCommand})
		return err
	})
	return published, err
}

// mayPublishAlone is true during set-up. Where approval is required, that holds only for the first policy.
func (s *Service) mayPublishAlone(w Work) (bool, error) {
	past, err := w.Directory.PastSetUp(w.Ctx)
	if err != nil || past || !s.policyApproval {
		return err == nil && !past, err
	}
	history, err := s.admin.History(w.Tx.DB)
	return err == nil && history.LastPublished().ID == 0, err
}

// ProposeFile is for a server whose file is only a proposal. It returns admin.ErrFileUnchanged if there is nothing new to decide.
func (s *Service) ProposeFile(ctx context.Context, reading admin.Reading, note string) (proposed Proposed, err error) {
	file := reading.File
	err = s.work(ctx, auth.Operator(), func(w Work) error {
		proposed = Proposed{Version: file.Version}
		history, historyErr := s.admin.History(w.Tx.DB)
		inForce, inForceErr := s.admin.InForce(w.Tx.DB)
		alone, err := s.mayPublishAlone(w)
		if err := cmp.Or(historyErr, inForceErr, err); err != nil {
			return err
		}
		// Publishing what the log says is in force changes nothing, unless it mends a policy that was tampered with.
		if last := history.LastPublished().Details; alone || last.PolicyVersion == file.Version {
			proposed.Published, err = s.admin.PublishIn(w.Tx, file, admin.Publisher{Actor: audit.Operator, Origin: last.Origin})
			return err
		}
		lapsed, err := w.lapsed(history.LastProposed(file.Version).Details.Request)
		if err != nil {
			return err
		}
		wanted := reading.Changed(history, inForce) || (reading.Signal && lapsed) || !history.IsRepeat(file.Version)
		if !wanted || (inForce.Version != "" && policy.SaysTheSame(file.Source, inForce.Source)) {
			return admin.ErrFileUnchanged
		}
		if proposed.Request, err = w.ask(audit.Operator, PublishPolicy{Source: policy.Text(file.Source)}, models.Storable(note)); err != nil {
			return err
		}
		return s.admin.NoteProposal(w.Tx, audit.PolicyFileProposed, audit.Operator, file, proposed.Request.ID)
	})
	return proposed, err
}

// lapsed reports whether a request has ended in a way that no one chose. Its id may be empty.
func (w Work) lapsed(id string) (bool, error) {
	if id == "" {
		return false, nil
	}
	a, err := store.GetIn(w.Tx.DB, auth.Operator(), id)
	return err == nil && slices.Contains(describe.FailureStatuses, a.Status), err
}
