package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/words"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/replay"
)

// No index gives the order of authorization, so ids are sorted in large pages. Rows,
// whose targets can take megabytes, are then read in small batches.
const (
	replayPage  = 20_000
	replayBatch = 50
)

// placeInOrder is when an action was authorized or, if it never was, submitted.
const placeInOrder = "(CASE WHEN authorized_at > 0 THEN authorized_at ELSE created_at END)"

type place struct {
	At models.Instant
	ID string
}

// Replay reports what a candidate policy would have changed over the last while. It changes nothing, and is for the operator.
func (s *Service) Replay(ctx context.Context, candidate *policy.Policy, since time.Duration, times replay.Times) (replay.Report, error) {
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return replay.Report{}, err
	}
	r, start := replay.New(candidate, times), now.Add(-since)
	err = s.eachPast(ctx, start.Add(-r.Lead()), place{At: now + 1}, func(a replay.Action) error {
		if a.At.Before(start.Time()) {
			r.Count(a)
			return nil
		}
		return r.Compare(ctx, a)
	})
	return r.Report(), err
}

// ReplayUpTo returns a stored action, and a replay that holds the totals as they stood just before it. It is for the operator.
func (s *Service) ReplayUpTo(ctx context.Context, candidate *policy.Policy, id string, times replay.Times) (*replay.Replay, replay.Action, error) {
	a, err := s.store.Get(ctx, auth.Operator(), id)
	if err != nil {
		return nil, replay.Action{}, err
	}
	if a.IsRequest() {
		return nil, replay.Action{}, fmt.Errorf("%s is an admin's request, which no policy applies to", id)
	}
	if a.ErasedAt != 0 {
		return nil, replay.Action{}, fmt.Errorf("the arguments and targets of %s were erased", id)
	}
	past, err := pastOf(s.store.DB.Read(ctx), []place{{ID: id}})
	if err != nil {
		return nil, replay.Action{}, err
	}
	r, at := replay.New(candidate, times), models.InstantOf(past[0].At)
	return r, past[0], s.eachPast(ctx, at.Add(-r.Lead()), place{at, id}, func(earlier replay.Action) error {
		r.Count(earlier)
		return nil
	})
}

// eachPast visits the actions from a time up to a place, in order.
func (s *Service) eachPast(ctx context.Context, from models.Instant, end place, visit func(replay.Action) error) error {
	for last := (place{At: from}); ; {
		var page []place
		err := s.store.DB.Read(ctx).Model(&models.Action{}).Select(placeInOrder+" AS at, id").
			Where("("+placeInOrder+", id) > (?, ?) AND ("+placeInOrder+", id) < (?, ?)", last.At, last.ID, end.At, end.ID).
			Where("agent <> ?", models.RequestAgent).Order(placeInOrder + ", id").Limit(replayPage).Scan(&page).Error
		if err != nil || len(page) == 0 {
			return err
		}
		if err := s.visitPast(ctx, page, visit); err != nil {
			return err
		}
		last = page[len(page)-1]
	}
}

// visitPast reads each batch in a short transaction of its own, and visits it outside that.
func (s *Service) visitPast(ctx context.Context, places []place, visit func(replay.Action) error) error {
	for batch := range slices.Chunk(places, replayBatch) {
		var past []replay.Action
		err := s.store.DB.Snapshot(ctx, func(view *gorm.DB) (err error) {
			past, err = pastOf(view, batch)
			return err
		})
		for i := 0; err == nil && i < len(past); i++ {
			err = visit(past[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pastOf reads actions with their runs and the facts that their verdicts rest on. For an edited
// action those are the first, since the agent's own arguments are what a policy would be asked about.
func pastOf(view *gorm.DB, places []place) ([]replay.Action, error) {
	ids := lists.Map(places, func(p place) string { return p.ID })
	var actions []*models.Action
	var revisions []models.Revision
	var runs []models.Run
	err := view.Omit("stored_call", "output", "search_text").Where("id IN ?", ids).Order(placeInOrder + ", id").Find(&actions).Error
	if err == nil {
		err = view.Where(`action_id IN ? AND number = (
			SELECT CASE WHEN MAX(edited_revision) > 0 THEN MIN(number) ELSE MAX(number) END
			FROM revisions AS own JOIN actions ON actions.id = own.action_id WHERE own.action_id = revisions.action_id)`, ids).Find(&revisions).Error
	}
	if err == nil {
		err = view.Where("id IN ?", lists.Map(actions, func(a *models.Action) string { return a.RunID })).Find(&runs).Error
	}
	return lists.Map(actions, func(a *models.Action) replay.Action {
		past := pastAction(a)
		if i := slices.IndexFunc(revisions, func(r models.Revision) bool { return r.ActionID == a.ID }); i >= 0 {
			past.Facts, past.Proposal.Arguments = &revisions[i].Facts, revisions[i].Arguments
		}
		if i := slices.IndexFunc(runs, func(r models.Run) bool { return r.ID == a.RunID }); i >= 0 {
			past.Proposal.Task, past.Proposal.Narrowing = runs[i].Task, runs[i].Narrowing
		}
		return past
	}), err
}

func pastAction(a *models.Action) replay.Action {
	past := replay.Action{
		ID: a.ID, At: max(a.AuthorizedAt, a.CreatedAt).Time(), Proposal: digest.Proposal(a), Sensitive: a.Sensitive,
		PolicyVersion: a.PolicyVersion, Edited: a.EditedRevision > 0, Granted: a.GrantID != "",
		Status: a.Status, Ran: a.StartedAt != 0, Counted: api.Amount{Minor: a.AmountMinor, Currency: a.Currency},
	}
	if past.Decision, past.Gap = decisionOf(a); !past.Edited {
		past.Terms = replay.Terms{
			Requirement: a.Terms.Requirement, Passkey: a.Terms.Passkey, Slack: a.Terms.Slack, RecentSignIn: a.Terms.RecentSignIn(), RunWithin: a.Terms.RunWithin(),
			Grant: a.Terms.Grant, InRun: a.RunID != "",
		}
	}
	if !slices.Contains(store.Counted, a.Status) {
		past.Released = max(a.FinishedAt, a.CreatedAt).Time()
	}
	return past
}

// runCodes are the denials that do not come from a verdict.
var runCodes = []api.Code{
	api.CodePaused, api.CodeBudgetExhausted, api.CodeRunStopped, api.CodeRunRequired, api.CodeLoopDetected, api.CodeAlreadyRejected,
}

// decisionOf returns what policy last decided, or why the stored facts have no decision to go with them.
func decisionOf(a *models.Action) (policy.Decision, replay.Gap) {
	denied, asks := a.Status == api.StatusDenied, a.Terms.Requirement.Rules
	switch {
	case a.ErasedAt != 0:
		return 0, replay.GapErased
	case a.EditedRevision > 0:
		return policy.Ask, ""
	case denied && (slices.Contains(runCodes, a.Code) || a.Detail == words.AgentRevoked):
		return 0, replay.GapRun
	case a.Code == api.CodeNoApprover:
		return 0, replay.GapApprover
	case denied && (a.Reviewed() || a.ApprovedAt != 0 || a.Code == api.CodeActionChanged):
		return 0, replay.GapOvertaken
	case denied:
		return policy.Deny, ""
	case a.AuthorizedAt == 0:
		return 0, replay.GapUndecided
	case len(asks) > 0 && asks[0].Name != "":
		return policy.Ask, ""
	case len(a.Terms.Rules) > 0 || !a.Reviewed():
		return policy.Allow, ""
	case a.DuplicateOf != "":
		return 0, replay.GapOvertaken // It went to review whatever its profile said.
	}
	return policy.Ask, ""
}
