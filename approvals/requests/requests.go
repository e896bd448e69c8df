// Package requests has a second person approve what an admin changes about Twokey itself. Each request is an ordinary action.
// This package is to it what the policy and the executor are to a refund: it says what would happen and who may decide, and then does it.
package requests

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

// Change is one kind of request. Its JSON is the action's arguments.
type Change interface {
	// Kind is its name after models.RequestPrefix.
	Kind() string
	// Command is what the operator runs to do the same.
	Command() string
	// Assess says what it would do now. It is asked at every check, and other facts send the request back to review.
	// A problem ends the request.
	Assess(w Work) (Assessment, error)
	// Apply makes the change. After a problem, all that it wrote is undone.
	Apply(w Work) (Effect, error)
}

// kinds makes an empty change of every kind.
func kinds() []Change {
	return []Change{
		&Invite{}, &ConfirmAccount{}, &SetAccess{}, &Enable{}, &Reset{}, &Unlink{}, &RemovePasskey{},
		&AddAgent{}, &ChangeAgent{}, &RotateAgent{},
		&PublishPolicy{},
	}
}

// Assessment is what a change would do.
type Assessment struct {
	// Facts has no call. Its summary and targets are in the review digest.
	Facts calls.Facts
	// Reason says why it needs a second person.
	Reason string
	// Concerns holds the addresses of the person whom it is about, who cannot decide it.
	Concerns []string
}

// Effect is what is left to do once a change has been made.
type Effect struct {
	// Handover is the secret that it leads to, or nil.
	Handover *models.Handover
	// key is the agent's key, which only an admin who acts alone is given at once.
	key string
}

// Work is the transaction that a change is assessed or made in. It holds the policy's lock alone, and the directory's.
type Work struct {
	Ctx       context.Context
	Tx        *models.Tx
	Store     *store.Store
	Admin     *admin.Service
	Directory *auth.Directory
	// By is who asked, and is zero if no person did. RequestID is empty until there is a request.
	By        auth.Caller
	RequestID string

	actions  *approvals.RequestTx
	prepared *prepared
}

// Service makes requests, and carries them out.
type Service struct {
	store     *store.Store
	admin     *admin.Service
	directory *auth.Directory
	// policyApproval is set by RequirePolicyApproval.
	policyApproval bool
}

// New returns the service of a deployment.
func New(stored *store.Store, admins *admin.Service, directory *auth.Directory) *Service {
	return &Service{store: stored, admin: admins, directory: directory}
}

// work runs fn while no batch does, and while no account or agent changes. So what it reads holds until it commits.
// fn begins again after each thing that it has prepared.
func (s *Service) work(ctx context.Context, by auth.Caller, fn func(Work) error) error {
	for ready := new(prepared); ; {
		actions := &approvals.RequestTx{Store: s.store}
		err := s.store.DB.Write(ctx, func(tx *models.Tx) error {
			tx.Lock(store.PolicyLock)
			actions.Tx = tx
			return fn(Work{Ctx: ctx, Tx: tx, Store: s.store, Admin: s.admin, Directory: s.directory.In(tx), By: by, actions: actions, prepared: ready})
		})
		if err == nil {
			actions.Committed()
		}
		slow, lacking := errors.AsType[prepare](err)
		if !lacking {
			return err
		}
		if err := slow(); err != nil {
			return err
		}
	}
}

// Outcome is what came of an admin's change.
type Outcome struct {
	// Request is nil if the change was made at once.
	Request *models.Action
	// Secret is the new key, or the secret of the new link, unless that is Mailed.
	Secret string
	Mailed bool
}

// Make makes a change at once if the admin may do so alone, and otherwise asks for it.
func (s *Service) Make(ctx context.Context, by auth.Caller, change Change) (outcome Outcome, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return outcome, err
	}
	err = s.work(ctx, by, func(w Work) error {
		effect, err := w.apply(change)
		if errors.Is(err, auth.ErrNeedsApproval) {
			outcome.Request, err = w.ask(by.Actor(), change, "")
			return err
		}
		if outcome.Secret = effect.key; err != nil || effect.Handover == nil || effect.key != "" {
			return err
		}
		if outcome.Mailed, err = w.mail(effect.Handover); err == nil && !outcome.Mailed {
			outcome.Secret, err = w.Directory.HandOver(ctx, by, *effect.Handover)
		}
		return err
	})
	return outcome, err
}

// Ask makes a request, even during set-up. by is an admin, the operator, or zero for Twokey itself.
// If the same request of theirs is open already, it returns that.
func (s *Service) Ask(ctx context.Context, by auth.Caller, change Change, note string) (request *models.Action, err error) {
	if by.Person != nil || by.Agent != nil {
		if err := by.Require(models.RoleAdmin); err != nil {
			return nil, err
		}
	}
	if err := words.CheckText("note", note, words.MaxComment); err != nil {
		return nil, err
	}
	err = s.work(ctx, by, func(w Work) (err error) {
		request, err = w.ask(by.Actor(), change, note)
		return err
	})
	return request, err
}

// maxOpen bounds the requests that one requester has open, since each is checked again when people or the policy change.
const maxOpen = 200

func (w Work) ask(actor string, change Change, note string) (*models.Action, error) {
	draft := &models.Action{
		Agent: models.RequestAgent, Tool: models.RequestPrefix + change.Kind(), Arguments: canon.Marshal(change), Reason: note,
		Status: api.StatusSubmitted, Code: api.Code(api.StatusSubmitted), Revision: 1,
	}
	if w.By.Person != nil {
		draft.OnBehalfOf = w.By.Person.Email
	}
	draft.ActionDigest, draft.Fingerprint = digest.Action(draft), digest.Fingerprint(draft.Tool, draft.Arguments)
	now, err := w.Tx.Now()
	if err != nil {
		return nil, err
	}
	var open []*models.Action
	err = pending(w.Tx.DB).Select("id", "action_digest").Where("on_behalf_of = ? AND review_by > ?", draft.OnBehalfOf, now).Find(&open).Error
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(open, func(a *models.Action) bool { return a.ActionDigest == draft.ActionDigest }); i >= 0 {
		return store.GetIn(w.Tx.DB, auth.Operator(), open[i].ID)
	}
	if len(open) >= maxOpen {
		return nil, api.Problemf(api.ProblemInvalidRequest, "%d of your requests are waiting, which is the most. Have some decided, or cancel them.", maxOpen)
	}
	w.By.Shown = nil
	found, err := w.find(draft, change)
	if err != nil {
		return nil, err
	}
	if len(found.Terms.Deciders) == 0 {
		return nil, api.Problemf(api.ProblemInvalidRequest,
			"This needs a second person, and no one else who has signed in can approve it. To do it alone, run `%s` on the server.", change.Command())
	}
	return w.actions.Ask(actor, draft, found)
}

// find works out what a request would do now, and who may decide it.
func (w Work) find(a *models.Action, change Change) (approvals.Finding, error) {
	assessment, err := change.Assess(w)
	if err != nil {
		return approvals.Finding{}, err
	}
	people, err := w.Directory.WhoHaveSignedIn(w.Ctx)
	barred := assessment.Concerns
	if a.OnBehalfOf != "" {
		barred = slices.Concat(barred, w.By.Person.Holders())
	}
	return approvals.Finding{Facts: assessment.Facts, Terms: termsFor(people, barred, assessment.Reason)}, err
}

// Process checks an open request again, and carries it out if it has its approval. It is safe to call at any time.
func (s *Service) Process(ctx context.Context, id string) error {
	return s.work(ctx, auth.Caller{}, func(w Work) error {
		a, err := store.GetIn(w.Tx.DB, auth.Operator(), id)
		switch {
		case err != nil || !a.IsRequest():
			return err
		case a.Status == api.StatusRejected && a.DueAt != 0:
			return w.afterRejection(a)
		case a.Status.Done():
			return nil
		}
		w.RequestID = id
		change, found, err := w.reopen(a)
		if found.Refusal, err = refusalIn(err); err != nil {
			return err
		}
		if a, err = w.actions.Check(id, found); err != nil || a.Status != api.StatusRunning {
			return err
		}
		w.Directory = w.Directory.Under(id)
		effect, err := w.apply(change)
		failure, err := refusalIn(err)
		if err != nil {
			return err
		}
		if mailed, err := w.mail(effect.Handover); err != nil {
			return err
		} else if mailed {
			effect.Handover = nil
		}
		_, err = w.actions.Settle(id, effect.Handover, failure)
		return err
	})
}

// reopen reads a stored request, and has the work go on in the name of its requester as they are now.
func (w *Work) reopen(a *models.Action) (change Change, found approvals.Finding, err error) {
	all := kinds()
	i := slices.IndexFunc(all, func(c Change) bool { return models.RequestPrefix+c.Kind() == a.Tool })
	if i < 0 {
		return nil, found, fmt.Errorf("this build knows no request of the kind %q", a.Tool)
	}
	if err := json.Unmarshal(a.Arguments, all[i]); err != nil {
		return nil, found, api.Problemf(api.ProblemInvalidRequest, "Its arguments cannot be read.")
	}
	if a.OnBehalfOf != "" {
		if err := w.actAs(a.OnBehalfOf); err != nil {
			return nil, found, err
		}
	}
	found, err = w.find(a, all[i])
	return all[i], found, err
}

func (w *Work) actAs(admin string) (err error) {
	if w.By.Person, err = w.Directory.PersonAt(w.Ctx, admin); err == nil && !w.By.Person.Has(models.RoleAdmin) {
		return api.Problemf(api.ProblemForbidden, "It came from %s, who is no longer an active admin.", admin)
	}
	return err
}

// refusalIn tells a problem, which is an answer, from any other error, after which the work is tried again.
func refusalIn(err error) (refusal string, other error) {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem.Detail, nil
	}
	return "", err
}

// apply leaves nothing of a change that fails.
func (w Work) apply(change Change) (effect Effect, err error) {
	err = w.Tx.Try(func() (err error) {
		effect, err = change.Apply(w)
		return err
	})
	if err != nil {
		return Effect{}, err
	}
	return effect, nil
}

// rehearse returns what would refuse a change if it were approved now, so that no rule is written twice.
func (w Work) rehearse(change Change) error {
	rehearsed := errors.New("only a rehearsal")
	w.Directory = w.Directory.Under(w.RequestID)
	err := w.Tx.Try(func() error {
		if _, err := change.Apply(w); err != nil {
			return err
		}
		return rehearsed
	})
	if errors.Is(err, rehearsed) {
		return nil
	}
	return err
}
