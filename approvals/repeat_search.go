package approvals

import (
	"slices"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// These queries find the precedents that judgeRepeat goes by. Where a column is written `column || ''`, that keeps
// SQLite, which has no statistics, off an index that would have it read an agent's or a status's whole history.

// original returns the action that has the repeat's key, or nil if that has just been given up.
func original(db *gorm.DB, repeat *models.Action) (*models.Action, error) {
	first, err := models.Find[models.Action](db.Where("agent = ? AND repeat_key = ? AND repeat_key <> ''", repeat.Agent, repeat.RepeatKey))
	if first != nil && strings.HasPrefix(first.RepeatKey, digest.ByHeader) && first.RequestDigest != repeat.RequestDigest {
		return nil, api.Problemf(api.ProblemIdempotencyConflict, "This Idempotency-Key was used for %s, which had another body.", first.ID)
	}
	return first, err
}

// findResent returns the precedents of a submission whose repeat key is taken. inForce may be nil.
func findResent(db *gorm.DB, a *models.Action, inForce *policy.Policy) (past precedents, err error) {
	past.resent, err = original(db, a)
	first := past.resent
	if first == nil || !mayBeLaterCall(first) {
		return past, err
	}
	if first.AuthorizedAt != 0 {
		past.resentRead = len(first.Terms.Claims) == 0
	} else if inForce != nil {
		past.resentRead = inForce.OnlyReads(first.Tool)
	}
	if !past.resentRead {
		past.overwritten, err = findOverwrite(db, first)
	} else if strings.HasPrefix(first.RepeatKey, digest.ByJoin) && first.Reviewed() {
		past.resentRead = false // Calling again is a way to collect what people approved.
	}
	return past, err
}

// findOverwrite returns the id of a finished write if another has changed its target since, or may have.
// Files and commands have their workspace for a target, and a call with none has its tool.
func findOverwrite(db *gorm.DB, first *models.Action) (string, error) {
	sameTarget := db.Where("tool || '' = ?", first.Tool)
	if claims := first.Terms.Claims; len(claims) > 0 && !slices.Contains(claims, first.Fingerprint) {
		sameTarget = db.Where("1 = 0")
		for _, claim := range claims {
			sameTarget = sameTarget.Or("terms LIKE ?", "%"+claim+"%") // A claim is a digest, with no wildcard in it.
		}
	}
	const tookEffect = `status || '' IN ('succeeded', 'unknown') OR (status || '' = 'failed' AND terms LIKE '%"partial":true%')`
	// Running ones are looked for first, so that none is missed by finishing between the two queries.
	for _, since := range []*gorm.DB{
		db.Where("status = 'running'"),
		db.Where("finished_at > 0 AND erased_at = 0 AND finished_at > ? AND started_at > 0", first.FinishedAt).Where(tookEffect),
	} {
		if later, err := models.Find[models.Action](since.Select("id").Where(sameTarget)); later != nil || err != nil {
			return first.ID, err
		}
	}
	return "", nil
}

// askPrecedents returns a function that gives the precedents of an action that is being checked.
func (c *change) askPrecedents(f finding) func(claims []string) (precedents, error) {
	past := precedents{overwritten: f.seen.DuplicateOf, once: f.assessment != nil && f.assessment.Once}
	findUnknown := c.askUnknown(f.seen)
	var identical *models.Answer[string]
	if mustNotRepeat(f.seen, past.once) {
		identical = findIdentical(c.tx.DB, f.seen)
	}
	return func(claims []string) (_ precedents, err error) {
		if identical != nil {
			if past.identical, err = identical.One(); err != nil {
				return past, err
			}
		}
		past.unknown, err = findUnknown(claims)
		return past, err
	}
}

// findIdentical asks for the agent's same call that has succeeded lately, is running, or is open and came first:
// by its id, or by being authorized first. Checks of identical calls take turns, so that two cannot miss each other.
func findIdentical(db *gorm.DB, a *models.Action) *models.Answer[string] {
	return models.Values[string](db, `SELECT id FROM actions
		WHERE (fingerprint = ? OR (edited_fingerprint <> '' AND edited_fingerprint = ?)) AND agent || '' = ? AND id <> ? AND (
			(status || '' = 'succeeded' AND finished_at > ?) OR status || '' = 'running' OR
			(status || '' IN ('submitted', 'pending', 'approved') AND duplicate_of <> ? AND (id < ? OR (authorized_at <> 0 AND duplicate_of = ''))))
		ORDER BY started_at DESC, id LIMIT 1`, a.Fingerprint, a.Fingerprint, a.Agent, a.ID, a.CreatedAt.Add(-repeatWindow), a.ID, a.ID)
}

// askUnknown returns a function that names an action whose outcome was unknown, and that this one may be a retry of.
func (c *change) askUnknown(seen *models.Action) func(claims []string) (string, error) {
	var waitedBehind *models.Answer[string]
	if seen.Status == api.StatusApproved {
		waitedBehind = models.Values[string](c.tx.DB, "SELECT duplicate_of FROM claims WHERE action_id = ? AND duplicate_of <> ''", c.id)
	}
	// Unknown outcomes are rare, so this nearly always spares the search.
	worthSearching := models.Values[bool](c.tx.DB, `SELECT COALESCE(
		(SELECT MAX(finished_at) FROM actions WHERE was_unknown) > ? OR
		(SELECT MAX(id) FROM actions WHERE status = 'unknown') IS NOT NULL, FALSE)`, seen.CreatedAt.Add(-repeatWindow))
	return func(claims []string) (string, error) {
		if waitedBehind != nil {
			if id, err := waitedBehind.One(); id != "" || err != nil {
				return id, err
			}
		}
		if worth, err := worthSearching.One(); !worth {
			return "", err
		}
		return c.findUnknown(claims)
	}
}

// findUnknown is for a retry that did not come to wait behind the unknown action, since that was settled first.
// The retry may be worded differently. It does not count if it was sent to review after the success was known.
func (c *change) findUnknown(claims []string) (string, error) {
	a := c.action
	sameTarget := gorm.Expr("(tool = ? AND id IN (SELECT action_id FROM action_targets WHERE locked AND target IN ?))", a.Tool, claims)
	succeeded := gorm.Expr("(status || '' = ? AND finished_at > ? AND (? OR ?))",
		api.StatusSucceeded, max(a.ParkedAt, a.CreatedAt.Add(-repeatWindow)), store.TwinOf(a), sameTarget)
	// A restore can leave an action unknown before its targets were ever read, so nothing queues behind it.
	holdsNothing := gorm.Expr("(status = ? AND authorized_at = 0 AND ?)", api.StatusUnknown, store.TwinOf(a))
	if a.Reviewed() {
		holdsNothing = gorm.Expr("1 = 0")
	}
	twin, err := models.Find[models.Action](c.tx.Select("id").Where("was_unknown AND (? OR ?)", succeeded, holdsNothing))
	if twin == nil {
		return "", err
	}
	return twin.ID, nil
}
