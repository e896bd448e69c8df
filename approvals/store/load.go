package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/models"
)

// Where a query has `column || ''`, that keeps SQLite, which has no
// statistics, off an index that would have it read an agent's or a status's whole history.

// repeatWindow is how long after a success a call like it is taken for a retry.
const repeatWindow = time.Hour

// firstInLine selects the action that is first in the queue of the target `value`. Others pass one that a pause holds.
const firstInLine = `(SELECT action_id FROM claims WHERE target = value AND NOT EXISTS (
	SELECT 1 FROM actions AS own WHERE own.id = action_id AND status || '' = 'approved' AND run_by = 0` + selection.OneByOne + `)
	ORDER BY turn, action_id LIMIT 1)`

// lockedRows is what the first round trip reads.
type lockedRows struct {
	actions     []models.Action
	claims      []models.Claim
	tallies     []models.Tally
	publication []models.Publication
}

// lockActions makes the first round trip: the locks, and then all that does not depend on the commands.
func (b *batch) lockActions(q *models.Batch) *lockedRows {
	var ids, names []string
	for _, e := range b.entries {
		names = append(append(names, e.Locks...), e.Buckets...)
		if e.rowID() != "" {
			ids = append(ids, e.rowID())
		}
	}
	rows := &lockedRows{}
	q.UseIndexes()
	q.LockShared(PolicyLock)
	b.lock(q, names)
	if len(ids) > 0 {
		models.LoadLocked(q, &rows.actions, b.waitForLocks, "FROM actions WHERE id IN ? ORDER BY id", ids)
		models.Load(q, &rows.claims, "FROM claims WHERE action_id IN ?", ids)
		models.Load(q, &rows.tallies, "FROM tallies WHERE action_id IN ?", ids)
		models.Load(q, &b.shared.Pauses, allPauses)
		models.Value(q, (*int64)(&b.lastUnknown), `SELECT COALESCE(
			(SELECT 9223372036854775807 FROM actions WHERE status = 'unknown' ORDER BY status, id LIMIT 1),
			(SELECT MAX(finished_at) FROM actions WHERE was_unknown), 0)`)
	}
	models.Load(q, &rows.publication, lastPublication)
	q.Clock(&b.shared.Now)
	return rows
}

func (b *batch) lock(q *models.Batch, names []string) {
	if b.waitForLocks {
		q.Lock(names...)
	} else {
		q.TryLock(b.taken, names...)
	}
}

// load makes the second round trip: the locks that depend on the actions' rows, and what each command needs.
func (b *batch) load(tx *models.Tx, locked *lockedRows) error {
	missing := b.handOut(locked)
	var names []string
	inUse := map[string]bool{}
	for _, e := range b.active() {
		e.facts.Loaded = e.Needs(e.state, e.facts.Now)
		// Any number can leave a queue together, but those who look at one must take turns.
		if takeAll(inUse, e.exclusive()) {
			names = append(names, b.laterLocks(e)...)
		} else {
			e.err = errNextBatch
		}
	}

	var q models.Batch
	var existing []JobRow
	if len(missing) > 0 {
		models.Load(&q, &existing, "FROM actions WHERE id IN ?", missing)
	}
	b.lock(&q, names)
	handOut := []func(){b.loadVotes(&q), b.loadAgents(&q), b.loadRuns(&q), b.loadGrants(&q)}
	b.loadQueues(&q)
	b.loadArrivals(&q)
	for _, e := range b.active() {
		if named := e.facts.Loaded.Named; len(named) > 0 {
			models.Load(&q, &e.facts.Named, "FROM people WHERE email IN ? OR aliases <> '[]'", named)
		}
		e.loadWindows(&q)
		e.loadBudget(&q)
		e.loadPrecedents(&q, b.lastUnknown)
	}
	if err := tx.Send(&q); err != nil {
		return err
	}
	for _, fill := range handOut {
		fill()
	}
	for _, e := range b.entries {
		skipped := slices.ContainsFunc(existing, func(row JobRow) bool { return row.ID == e.rowID() })
		if skipped || (e.err == nil && anyOf(b.taken, b.laterLocks(e))) {
			e.err = errLocked
		}
	}
	return nil
}

// handOut gives each entry its rows, and returns the ids of the actions that are locked or do not exist.
func (b *batch) handOut(locked *lockedRows) (missing []string) {
	actions := byKey(locked.actions, func(a *models.Action) string { return a.ID })
	claims := groupBy(locked.claims, func(c *models.Claim) string { return c.ActionID })
	tallies := groupBy(locked.tallies, func(t *models.Tally) string { return t.ActionID })
	for i, e := range b.entries {
		e.state = State{Action: cmp.Or(e.Draft, actions[e.ActionID]), Claims: claims[e.ActionID], Tallies: tallies[e.ActionID]}
		e.facts = b.shared
		e.facts.Now += models.Instant(i) // Queues and buckets go by time, so no two commands have the same.
		switch {
		case anyOf(b.taken, e.Locks), anyOf(b.taken, e.Buckets):
			e.err = errLocked
		case e.rowID() != "" && actions[e.rowID()] == nil:
			e.err, missing = ErrNotFound, append(missing, e.rowID())
		}
	}
	return missing
}

// rowID names the stored action that the request locks, if any.
func (r Request) rowID() string { return cmp.Or(r.ActionID, r.Replaces) }

// exclusive names what no other entry of the batch may look at.
func (e *entry) exclusive() []string {
	needs, runID := e.facts.Loaded, e.state.Action.RunID
	if runID != "" && (needs.Grants || needs.Budget != nil) {
		return append(slices.Clip(needs.Queues), budgetLock(runID))
	}
	return needs.Queues
}

// laterLocks adds the targets that the action may leave, so that whoever is next in line is surely woken. A caller's
// transaction goes without, since it may have more actions than PostgreSQL has room for locks. The sweeper covers that.
func (b *batch) laterLocks(e *entry) []string {
	if b.waitForLocks {
		return e.exclusive()
	}
	return slices.Concat(e.exclusive(), targetsOf(e.state.Claims))
}

func targetsOf(claims []models.Claim) []string {
	return lists.Map(claims, func(claim models.Claim) string { return claim.Target })
}

// keys returns what key gives for the entries, once each and without the empty string.
func (b *batch) keys(key func(e *entry) string) []string {
	return slices.DeleteFunc(lists.Union(lists.Map(b.active(), key), nil), func(key string) bool { return key == "" })
}

func onlyIf(needed bool, key string) string {
	if !needed {
		return ""
	}
	return key
}

// Each of the next four adds its queries for the whole batch, and returns a function that hands their rows to the entries.

func (b *batch) loadVotes(q *models.Batch) func() {
	key := func(e *entry) string { return onlyIf(e.facts.Loaded.Votes, e.ActionID) }
	ids, people := b.keys(key), b.keys(func(e *entry) string { return e.facts.Loaded.Person })
	if len(ids) == 0 {
		return func() {}
	}
	var viewers []models.Viewer
	models.Load(q, &viewers, "FROM viewers WHERE action_id IN ?", ids)
	cast := b.askVotes(q, ids, people)
	var passkeys []models.Passkey
	if signed := b.keys(func(e *entry) string { return onlyIf(e.state.Action.Terms.Passkey, key(e)) }); len(signed) > 0 {
		models.Load(q, &passkeys, passkeysOfVoters, signed, people)
	}
	return func() {
		votesOf, people := cast()
		passkeys = models.GenuinePasskeys(passkeys, b.Keys)
		viewersOf := groupBy(viewers, func(v *models.Viewer) string { return v.ActionID })
		for _, e := range b.active() {
			e.state.Votes, e.state.Viewers, e.facts.Person = votesOf[key(e)], viewersOf[key(e)], people[e.facts.Loaded.Person]
			e.facts.Passkeys = passkeys
		}
	}
}

func (b *batch) loadAgents(q *models.Batch) func() {
	var agents []models.Agent
	key := func(e *entry) string { return onlyIf(e.facts.Loaded.Agent, e.state.Action.Agent) }
	if names := b.keys(key); len(names) > 0 {
		models.Load(q, &agents, "FROM agents WHERE name IN ?", names)
	}
	return func() {
		named := byKey(agents, func(a *models.Agent) string { return a.Name })
		for _, e := range b.active() {
			e.facts.Agent = named[key(e)]
		}
	}
}

func (b *batch) loadRuns(q *models.Batch) func() {
	var runs []models.Run
	key := func(e *entry) string { return onlyIf(e.facts.Loaded.Run, e.state.Action.RunID) }
	if ids := b.keys(key); len(ids) > 0 {
		models.Load(q, &runs, "FROM runs WHERE id IN ?", ids)
	}
	return func() {
		byID := byKey(runs, func(r *models.Run) string { return r.ID })
		for _, e := range b.active() {
			e.state.Run = byID[key(e)]
		}
	}
}

func (b *batch) loadGrants(q *models.Batch) func() {
	key := func(e *entry) string { return onlyIf(e.facts.Loaded.Grants, e.state.Action.RunID) }
	runIDs := b.keys(key)
	if len(runIDs) == 0 {
		return func() {}
	}
	given := b.askGrants(q, runIDs)
	return func() {
		ofRun := given()
		for _, e := range b.active() {
			e.state.Grants = ofRun[key(e)]
		}
	}
}

func (b *batch) loadQueues(q *models.Batch) {
	queues := map[string]Queue{}
	var targets []string
	for _, e := range b.active() {
		e.facts.Queues, targets = queues, append(targets, e.facts.Loaded.Queues...)
	}
	if len(targets) > 0 {
		q.Query(func(row models.Scanner) error {
			var target string
			var front Queue
			err := row.Scan(&target, &front.Holder, &front.First)
			queues[target] = front
			return err
		}, `SELECT value, COALESCE((SELECT action_id FROM claims WHERE target = value AND held), ''), COALESCE(`+firstInLine+`, '')
			FROM list(?)`, targets)
	}
}

// loadArrivals is for the drafts. It asks once for each origin and run.
func (b *batch) loadArrivals(q *models.Batch) {
	type source struct {
		models.Origin
		runID string
	}
	arrivals := map[source][]*entry{}
	for _, e := range b.active() {
		if a := e.Draft; a != nil {
			from := source{a.Origin(), a.RunID}
			arrivals[from] = append(arrivals[from], e)
		}
	}
	for from, entries := range arrivals {
		q.Query(func(row models.Scanner) error {
			var key, resent, untrusted string
			err := row.Scan(&key, &resent, &untrusted)
			for _, e := range entries {
				if e.Draft.RepeatKey == key {
					e.facts.Resent, e.facts.FirstUntrusted = resent, untrusted
				}
			}
			return err
		}, `SELECT value, COALESCE((SELECT id FROM actions WHERE agent = ? AND identity = ? AND repeat_key = value AND repeat_key <> ''), ''),
			(`+firstUntrusted+`) FROM list(?)`,
			from.Agent, from.Identity, from.Agent, from.Identity, from.runID, lists.Map(entries, func(e *entry) string { return e.Draft.RepeatKey }))
	}
}

// sameCall is the condition that an action is the same call as another, before or after an edit of either.
const sameCall = "(fingerprint || '' IN ? OR edited_fingerprint || '' IN ?)"

func (e *entry) loadBudget(q *models.Batch) {
	a, budget := e.state.Action, e.facts.Loaded.Budget
	if budget == nil {
		return
	}
	models.Load(q, &e.facts.RunTotals, "FROM run_totals WHERE run_id = ?", a.RunID)
	q.Query(func(row models.Scanner) error {
		e.facts.Rejected = &models.Action{}
		return row.Scan(&e.facts.Rejected.DecidedBy, &e.facts.Rejected.Detail)
	}, `SELECT decided_by, detail FROM actions WHERE run_id = ? AND run_id <> '' AND status = 'rejected' AND finished_at > ?
		AND `+sameCall+` ORDER BY run_id DESC, finished_at DESC LIMIT 1`,
		a.RunID, int64(budget.RejectedAfter), digest.Fingerprints(a), digest.Fingerprints(a))
	if budget.Repeats == nil {
		return
	}
	// Progress is a successful write that the run had not made before. The search for some goes
	// back only as far as the earliest of the repeats that would be too many, and starts there.
	models.Value(q, &e.facts.Looping, `SELECT (
			SELECT step FROM actions AS progress WHERE run_id = ? AND run_id <> '' AND step > earliest.step AND step < ?
			AND status || '' = 'succeeded' AND tool || '' IN ? AND fingerprint <> ? AND NOT EXISTS (
				SELECT 1 FROM actions AS earlier WHERE run_id = progress.run_id AND run_id <> '' AND fingerprint = progress.fingerprint
				AND step < progress.step AND status || '' = 'succeeded'`+selection.OneByOne+`)
			ORDER BY step LIMIT 1) IS NULL
		FROM (SELECT step FROM actions WHERE run_id = ? AND run_id <> '' AND fingerprint = ? AND step <= ?
			ORDER BY step DESC LIMIT 1 OFFSET ?) AS earliest`,
		a.RunID, a.Step, budget.Writers, a.Fingerprint, a.RunID, a.Fingerprint, a.Step, *budget.Repeats)
}

func (e *entry) loadPrecedents(q *models.Batch, lastUnknown models.Instant) {
	a, needs := e.state.Action, e.facts.Loaded
	since := a.CreatedAt.Add(-repeatWindow)
	if needs.Identical {
		// It has succeeded lately, is running, or is open and came first: by its id, or by being authorized first.
		models.Value(q, &e.facts.Identical, `SELECT id FROM (
				SELECT id, agent, status, started_at, finished_at, authorized_at, duplicate_of FROM actions WHERE fingerprint = ? UNION ALL
				SELECT id, agent, status, started_at, finished_at, authorized_at, duplicate_of FROM actions
				WHERE edited_fingerprint <> '' AND edited_fingerprint = ?) AS twins
			WHERE agent || '' = ? AND id <> ? AND ((status || '' = 'succeeded' AND finished_at + 0 > ?) OR status || '' = 'running' OR (
				status || '' IN ('submitted', 'pending', 'approved') AND duplicate_of <> ?
				AND (id < ? OR (authorized_at <> 0 AND duplicate_of = ''))))
			ORDER BY started_at DESC, id LIMIT 1`, a.Fingerprint, a.Fingerprint, a.Agent, a.ID, int64(since), a.ID, a.ID)
	}
	// Unknown outcomes are rare, so this nearly always spares the search.
	if !needs.Unknown || lastUnknown <= since {
		return
	}
	// The first part is for a retry that did not come to wait behind the unknown action, since that was settled first.
	// It may be worded differently, and does not count if it was sent to review after the success was known.
	// The second is for an action that a restore left unknown before its targets were read, so that nothing queues behind it.
	calls := digest.Fingerprints(a)
	models.Value(q, &e.facts.Unknown, `SELECT id FROM actions WHERE was_unknown AND finished_at > ? AND status || '' = 'succeeded'
			AND (`+sameCall+` OR (tool || '' = ? AND EXISTS (
				SELECT 1 FROM action_targets WHERE action_id = actions.id AND locked AND target || '' IN ?`+selection.OneByOne+`)))
		UNION ALL SELECT id FROM actions WHERE ? AND status = 'unknown' AND authorized_at = 0 AND `+sameCall+` LIMIT 1`,
		int64(max(a.ParkedAt, since)), calls, calls, a.Tool, needs.Targets, !a.Reviewed(), calls, calls)
}

func byKey[Row any](rows []Row, key func(*Row) string) map[string]*Row {
	found := make(map[string]*Row, len(rows))
	for i := range rows {
		found[key(&rows[i])] = &rows[i]
	}
	return found
}

func groupBy[Row any](rows []Row, key func(*Row) string) map[string][]Row {
	groups := map[string][]Row{}
	for i := range rows {
		groups[key(&rows[i])] = append(groups[key(&rows[i])], rows[i])
	}
	return groups
}
