package approvals

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/draft"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// Tools is what a worker asks of an executor.
type Tools interface {
	policy.Reader
	Run(ctx context.Context, call calls.Call, idempotencyKey string) executor.Result
	LookUp(ctx context.Context, call calls.Call, idempotencyKey string) executor.Result
}

// Memory runs commands through Decide with no database. It stands in for the store, the service and the worker, and gives
// a command only what its needs ask for. It has no runs, repeat keys or `over` rules, and fails a command that needs them.
type Memory struct {
	Keys   *keyring.Keyring
	Tools  Tools
	Timing Timing
	Policy *policy.Policy
	Pauses []models.Pause
	People map[string]*models.Person
	Agents map[string]*models.Agent
	// Strict has every command decided twice, and fails it if the results differ or Decide has changed its arguments.
	Strict bool

	mu sync.Mutex
	// now moves on by a millisecond with each command.
	now     models.Instant
	random  *rand.Rand
	actions []*stored
}

// stored is the rows of one action.
type stored struct {
	store.State
	revision *models.Revision
	events   []loggedEntry
}

type loggedEntry struct {
	audit.Entry
	at models.Instant
}

// NewMemory returns an empty one, whose clock and ids are the same every time.
func NewMemory(keys *keyring.Keyring, tools Tools, timing Timing) *Memory {
	return &Memory{
		Keys: keys, Tools: tools, Timing: timing, People: map[string]*models.Person{}, Agents: map[string]*models.Agent{},
		now: models.InstantOf(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)), random: rand.New(rand.NewPCG(1, 1)),
	}
}

func (m *Memory) find(id string) *stored {
	if i := slices.IndexFunc(m.actions, func(s *stored) bool { return s.Action.ID == id }); i >= 0 {
		return m.actions[i]
	}
	return nil
}

// apply is store.Apply for a batch of one.
func (m *Memory) apply(id string, command Command) (store.Result, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := m.find(id)
	if rows == nil {
		return store.Result{}, store.ErrNotFound
	}
	return m.applyTo(rows, command)
}

func (m *Memory) applyTo(rows *stored, command Command) (store.Result, error) {
	m.now = m.now.Add(time.Millisecond)
	state, facts, err := m.load(rows, command)
	if err != nil {
		return store.Result{}, err
	}
	decide := Decide
	if m.Strict {
		decide = decideStrictly
	}
	change, err := decide(state, facts, command)
	if err != nil {
		return store.Result{}, err
	}
	if err := checkChange(state.Action, change); err != nil {
		return store.Result{}, err
	}
	m.write(rows, state, change)
	return store.Result{Before: state.Action, After: change.Action}, change.Refusal
}

func (m *Memory) load(rows *stored, command Command) (store.State, store.Facts, error) {
	state := store.State{Action: rows.Action, Claims: rows.Claims, Tallies: rows.Tallies}
	needs := command.needs(state, m.now)
	facts := store.Facts{
		Now: m.now, Random: m.random.Uint64(), Keys: m.Keys, Policy: m.Policy, Pauses: m.Pauses,
		Loaded: needs, Queues: map[string]store.Queue{},
	}
	if a := rows.Action; a.Run != "" || a.RepeatKey != "" || needs.Identical || len(needs.Windows) > 0 {
		return state, facts, errors.New("runs, repeats and `over` rules need a database")
	}
	if needs.Votes {
		state.Votes, state.Viewers, facts.Person = rows.Votes, rows.Viewers, m.People[needs.Person]
	}
	if needs.Agent {
		facts.Agent = m.Agents[rows.Action.Agent]
	}
	for _, target := range needs.Queues {
		facts.Queues[target] = m.queue(target)
	}
	if needs.Unknown {
		facts.Unknown = m.turnedOutSucceeded(rows.Action, needs.Targets)
	}
	return state, facts, nil
}

func (m *Memory) queue(target string) (front store.Queue) {
	var turn models.Instant
	for _, other := range m.actions {
		for _, claim := range other.Claims {
			if claim.Target == target && claim.Held {
				front.Holder = claim.ActionID
			}
			if claim.Target == target && !other.Action.Held() && (front.First == "" || claim.Turn < turn) {
				front.First, turn = claim.ActionID, claim.Turn
			}
		}
	}
	return front
}

// turnedOutSucceeded names an action that was unknown, and that this one may be a retry of.
func (m *Memory) turnedOutSucceeded(a *models.Action, targets []string) string {
	for _, rows := range m.actions {
		other := rows.Action
		if !other.WasUnknown || other.Status != api.StatusSucceeded || other.FinishedAt <= max(a.ParkedAt, a.CreatedAt.Add(-time.Hour)) {
			continue
		}
		sameTarget := slices.ContainsFunc(other.Terms.Claims, func(target string) bool { return slices.Contains(targets, target) })
		if other.Fingerprint == a.Fingerprint || (other.Tool == a.Tool && sameTarget) {
			return other.ID
		}
	}
	return ""
}

// write stores a change. Rows that were not loaded stay, unless the change has one with the same key.
func (m *Memory) write(rows *stored, loaded store.State, change store.Change) {
	rows.Action, rows.Claims, rows.Tallies = change.Action, change.Claims, change.Tallies
	rows.revision = cmp.Or(change.Revision, rows.revision)
	rows.Votes = slices.Concat(rows.Votes[len(loaded.Votes):], change.Votes)
	replaced := func(old models.Viewer) bool {
		return slices.ContainsFunc(change.Viewers, func(viewer models.Viewer) bool { return viewer.Audience == old.Audience })
	}
	rows.Viewers = append(slices.DeleteFunc(slices.Clone(rows.Viewers), replaced), change.Viewers...)
	for _, entry := range change.Events {
		rows.events = append(rows.events, loggedEntry{entry, m.now})
	}
	if !change.MarkWaiters {
		return
	}
	for _, waiter := range m.actions {
		for i, claim := range waiter.Claims {
			if slices.ContainsFunc(loaded.Claims, func(left models.Claim) bool { return left.Target == claim.Target }) {
				waiter.Claims[i].DuplicateOf = change.Action.ID
			}
		}
	}
}

// needsNoEvent lists the columns that the store lets change with no event.
var needsNoEvent = []string{"lease", "busy_until", "due_at", "read_failures", "blocked_by", "delay", "sensitive", "search_text", "escalates_at"}

// checkChange holds what is true of every change, whatever its command.
func checkChange(before *models.Action, change store.Change) error {
	status, after := before.Status, change.Action
	for _, move := range change.Moves {
		if move.From != "" && (move.From != status || !slices.Contains(transitions[status], move.To)) {
			return fmt.Errorf("an action that was %s moved from %s to %s", status, move.From, move.To)
		}
		status = move.To
	}
	unlogged := slices.DeleteFunc(models.Compare(before, after).Columns(), func(column string) bool {
		return len(change.Events) > 0 || slices.Contains(needsNoEvent, column)
	})
	switch {
	case len(unlogged) > 0:
		return fmt.Errorf("%v changed with no event", unlogged)
	case status != after.Status:
		return fmt.Errorf("an action went from %s to %s with no move", status, after.Status)
	case len(change.Events) < len(change.Moves):
		return fmt.Errorf("%d moves have %d events", len(change.Moves), len(change.Events))
	case slices.Contains(claiming, status) && len(change.Claims) != len(after.Terms.Claims),
		!slices.Contains(claiming, status) && len(change.Claims) > 0:
		return fmt.Errorf("an action that is %s has the claims %v", status, change.Claims)
	case after.Lease != "" && slices.ContainsFunc(change.Claims, func(claim models.Claim) bool { return !claim.Held }):
		return errors.New("an action has a lease, and does not hold its targets")
	}
	return nil
}

// decideStrictly is Decide, but fails unless that is a pure function.
func decideStrictly(state store.State, facts store.Facts, command Command) (store.Change, error) {
	arguments := func() ([]byte, error) {
		plain := facts
		plain.Keys, plain.Policy = nil, nil
		all := []any{state, plain, fmt.Sprintf("%+v", command)}
		if c, ok := command.(check); ok && c.assessment != nil {
			all = append(all, c.seen, c.assessment, c.reviewed)
		}
		return json.Marshal(all)
	}
	before, beforeErr := arguments()
	first, firstErr := Decide(state, facts, command)
	after, afterErr := arguments()
	second, secondErr := Decide(state, facts, command)
	switch {
	case beforeErr != nil || afterErr != nil:
		return store.Change{}, errors.Join(beforeErr, afterErr)
	case !bytes.Equal(before, after):
		return store.Change{}, fmt.Errorf("deciding %T changed its arguments from\n%s\nto\n%s", command, before, after)
	case !reflect.DeepEqual(first, second) || fmt.Sprint(firstErr) != fmt.Sprint(secondErr):
		return store.Change{}, fmt.Errorf("deciding %T twice gave two results", command)
	}
	return first, firstErr
}

// Action returns the action as it stands, or nil. Change nothing in it.
func (m *Memory) Action(id string) *models.Action {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rows := m.find(id); rows != nil {
		return rows.Action
	}
	return nil
}

// Events returns the action's events, without their payloads.
func (m *Memory) Events(id string) (events []api.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, e := range m.find(id).events {
		events = append(events, api.Event{At: e.at.Time(), Type: string(e.Type), Actor: e.Actor, Action: id, Details: canon.Marshal(e.Details)})
	}
	return events
}

// Set writes one of an action's columns.
func (m *Memory) Set(id, column string, value any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := m.find(id)
	rows.Action = rows.Action.Clone()
	field := reflect.ValueOf(rows.Action).Elem().FieldByNameFunc(func(name string) bool {
		return strings.EqualFold(name, strings.ReplaceAll(column, "_", ""))
	})
	field.Set(reflect.ValueOf(value).Convert(field.Type()))
}

// The next methods are those of Service.

func (m *Memory) Submit(_ context.Context, caller auth.Caller, submission api.Submission, key string) (*models.Action, bool, error) {
	a, err := draft.Action(caller, submission, draft.Arrival{IdempotencyKey: key}, m.Policy)
	if err != nil {
		return nil, false, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	rows := &stored{State: store.State{Action: a}}
	result, err := m.applyTo(rows, submit{byCaller: byCaller{caller}, policy: m.Policy})
	if err == nil {
		m.actions = append(m.actions, rows)
	}
	return result.After, err == nil, err
}

func after(result store.Result, err error) (*models.Action, error) { return result.After, err }

func (m *Memory) Vote(_ context.Context, voter auth.Caller, id string, ballot api.Ballot) (*models.Action, error) {
	return after(m.apply(id, vote{byCaller{voter}, ballot}))
}

func (m *Memory) Withdraw(_ context.Context, voter auth.Caller, id string) (*models.Action, error) {
	return after(m.apply(id, withdraw{byCaller{voter}}))
}

func (m *Memory) Cancel(_ context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return after(m.apply(id, cancel{byCaller{caller}}))
}

func (m *Memory) Resolve(_ context.Context, caller auth.Caller, id string, resolution api.Resolution) (*models.Action, error) {
	return after(m.apply(id, resolve{byCaller{caller}, resolution}))
}

func (m *Memory) Dismiss(_ context.Context, caller auth.Caller, id string) (*models.Action, error) {
	return after(m.apply(id, dismiss{byCaller{caller}}))
}

// Edit makes no preview, as if the edit named another target.
func (m *Memory) Edit(_ context.Context, editor auth.Caller, id string, changes api.Edit) (*models.Action, error) {
	return after(m.apply(id, edit{byCaller{editor}, changes, evaluation{seen: m.Action(id), policy: m.Policy}}))
}

// Expire is what the sweeper does to an action that it takes for late.
func (m *Memory) Expire(id string) (*models.Action, error) { return after(m.apply(id, expire{})) }

// Process is Worker.Process for a worker that never stalls, and takes every 412 at its word.
func (m *Memory) Process(ctx context.Context, id string) (err error) {
	for again := true; again && err == nil; {
		a, lease := m.Action(id), m.newLease()
		again = false
		switch {
		case a.Status == api.StatusSubmitted, a.Status == api.StatusPending && a.DueAt != 0, readyForLastCheck(a):
			again, err = m.check(ctx, a, lease)
		case a.Status == api.StatusApproved:
			a, err = after(m.apply(id, takeLease{lease: lease, length: m.Timing.Lease}))
			if err == nil && a.Lease == lease {
				again, err = m.check(ctx, a, lease)
			}
		case awaitsLookUp(a):
			err = m.lookUp(ctx, id, lease)
		case a.Status == api.StatusRunning:
			var started store.Result
			started, err = m.apply(id, resend{lease: lease, timing: &m.Timing})
			if err == nil && started.After.Lease == lease {
				_, err = m.send(ctx, started)
			}
		}
	}
	return err
}

func (m *Memory) newLease() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strconv.FormatUint(m.random.Uint64(), 16)
}

func (m *Memory) check(ctx context.Context, a *models.Action, lease string) (again bool, err error) {
	command := check{lease: lease, timing: &m.Timing}
	if command.evaluation, err = m.evaluate(ctx, a); err != nil {
		return false, err
	}
	result, err := m.apply(a.ID, command)
	switch {
	case err != nil:
		return false, err
	case result.After.Status != api.StatusRunning || result.After.Lease != lease:
		return a.Status != api.StatusApproved && result.After.Status == api.StatusApproved, nil
	}
	return m.send(ctx, result)
}

func (m *Memory) evaluate(ctx context.Context, a *models.Action) (evaluation, error) {
	e := evaluation{seen: a, policy: m.Policy}
	if !digest.Intact(a) {
		e.refusal = refusalChanged
		return e, nil
	}
	m.mu.Lock()
	revision := m.find(a.ID).revision
	m.mu.Unlock()
	reader := &storedReader{Reader: m.Tools, turn: func() error { return nil }}
	if a.Reviewed() {
		e.reviewed = &revision.Facts
	}
	if a.Status == api.StatusPending {
		reader.stored = revision.Facts.Targets
	}
	assessment, err := m.Policy.Assess(ctx, digest.Proposal(a), reader)
	if err == nil && reader.recalled {
		e.readAt, assessment.Facts.Call.IfMatch = revision.ReadAt, revision.Facts.Call.IfMatch
	}
	err = e.conclude(assessment, err, &m.Timing)
	return e, err
}

func (m *Memory) send(ctx context.Context, started store.Result) (again bool, err error) {
	a := started.After
	call, _ := storedCall(a, m.Keys)
	a, err = after(m.apply(a.ID, settle{
		attempt: attempt{lease: a.Lease, revision: a.Revision, number: a.Attempts, call: call, earlierInFlight: started.Before.InFlightUntil},
		result:  m.Tools.Run(ctx, call, a.IdempotencyKey()), timing: &m.Timing,
	}))
	return err == nil && a.Status == api.StatusSubmitted, err
}

func (m *Memory) lookUp(ctx context.Context, id, lease string) error {
	a, err := after(m.apply(id, beginLookUp{lease: lease, length: m.Timing.Lease}))
	if err != nil || a.Lease != lease {
		return err
	}
	call, _ := storedCall(a, m.Keys)
	_, err = m.apply(id, endLookUp{
		lease: lease, call: call, quiet: a.BusyUntil.Add(-m.Timing.Lease) >= a.InFlightUntil,
		result: m.Tools.LookUp(ctx, call, a.IdempotencyKey()), timing: &m.Timing,
	})
	return err
}
