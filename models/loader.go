package models

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxReadKeys bounds a round of reads, and so the rows that are in memory together.
	maxReadKeys = 64
	// readTimeout keeps a round that is stuck behind a lock from holding up those that come after its callers have left.
	readTimeout = 30 * time.Second
)

// Loader reads values by key, with one query for all the callers that are waiting, and one round trip for all of a database's
// loaders. It keeps nothing: each caller is served by a query that began after its call, so a lone one goes at once.
type Loader[Value any] struct {
	db *DB
	// ask adds its queries to a batch, and returns a function that finds a key's value in their rows.
	ask func(b *Batch, keys []string) (find func(key string) Value)
}

// NewLoader returns a loader that makes its queries with the given function.
func NewLoader[Value any](db *DB, ask func(b *Batch, keys []string) (find func(key string) Value)) *Loader[Value] {
	return &Loader[Value]{db: db, ask: ask}
}

// Load returns the key's value. Other callers may share what that points to.
func (l *Loader[Value]) Load(ctx context.Context, key string) (value Value, err error) {
	if err := ctx.Err(); err != nil {
		return value, err
	}
	joined := l.db.reads.join(l.db, l, key)
	select {
	case <-joined.done:
	case <-ctx.Done():
		return value, ctx.Err()
	}
	if joined.err != nil && joined.size > 1 && !Unavailable(joined.err) {
		// One damaged row must not fail the others.
		joined = &readRound{keys: map[asker][]string{l: {key}}}
		joined.run(ctx, l.db)
	}
	if joined.err != nil {
		return value, joined.err
	}
	return joined.finders[l].(func(string) Value)(key), nil
}

// asker is a Loader of any type.
type asker interface {
	addTo(b *Batch, keys []string) (find any)
}

func (l *Loader[Value]) addTo(b *Batch, keys []string) any { return l.ask(b, keys) }

// readRound is one round trip. Its results are set once done is closed.
type readRound struct {
	keys map[asker][]string
	size int

	done    chan struct{}
	finders map[asker]any
	err     error
}

func (r *readRound) run(ctx context.Context, db *DB) {
	var b Batch
	b.UseIndexes()
	r.finders = map[asker]any{}
	for loader, keys := range r.keys {
		r.finders[loader] = loader.addTo(&b, keys)
	}
	r.err = Send(db.Read(ctx), &b)
}

// readLine is the rounds that wait. One is under way at a time.
type readLine struct {
	mu      sync.Mutex
	waiting []*readRound
	busy    bool
}

func (line *readLine) join(db *DB, loader asker, key string) *readRound {
	line.mu.Lock()
	defer line.mu.Unlock()
	if len(line.waiting) == 0 || line.waiting[len(line.waiting)-1].size == maxReadKeys {
		line.waiting = append(line.waiting, &readRound{keys: map[asker][]string{}, done: make(chan struct{})})
	}
	last := line.waiting[len(line.waiting)-1]
	if !slices.Contains(last.keys[loader], key) {
		last.keys[loader] = append(last.keys[loader], key)
		last.size++
	}
	if !line.busy {
		line.busy = true
		go line.drain(db)
	}
	return last
}

func (line *readLine) drain(db *DB) {
	for next := line.next(); next != nil; next = line.next() {
		ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
		next.run(ctx, db)
		cancel()
		close(next.done)
	}
}

func (line *readLine) next() (first *readRound) {
	line.mu.Lock()
	defer line.mu.Unlock()
	line.busy = len(line.waiting) > 0
	if line.busy {
		first = line.waiting[0]
		line.waiting = slices.Delete(line.waiting, 0, 1)
	}
	return first
}

// RowLoader returns a loader of the rows that a query finds for a list of keys. A key with no row gives nil.
func RowLoader[Row any](db *DB, from string, keyOf func(*Row) string) *Loader[*Row] {
	return NewLoader(db, func(b *Batch, keys []string) func(string) *Row {
		var rows []Row
		Load(b, &rows, from, keys)
		return func(key string) *Row {
			for i := range rows {
				if keyOf(&rows[i]) == key {
					return new(rows[i])
				}
			}
			return nil
		}
	})
}

// Batch is statements that go to the database together: to PostgreSQL in one round trip. They run in order, up to the
// first that fails, and each sees what had committed when it began. The zero Batch is empty.
//
// Their SQL is the same for both databases. `IN ?` takes a []string, and so does `list(?)`, which is a table
// with the one column `value`. Either way the text does not depend on the list's length, so it is prepared once.
type Batch struct{ steps []func(dialect) []statement }

type statement struct {
	sql  string
	args []any
	// scan is called for each row, and is nil if no rows are wanted.
	scan func(Scanner) error
	// purpose starts the text of the statement's error, and may be empty.
	purpose string
}

// Scanner reads the columns of one row.
type Scanner interface {
	Scan(destinations ...any) error
}

func (s statement) failed(err error) error {
	if err == nil || s.purpose == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.purpose, err)
}

// translator remembers what a function makes of each text. The program has only so many.
func translator(translate func(sql string) string) func(sql string) string {
	var known sync.Map
	return func(sql string) string {
		translated, ok := known.Load(sql)
		if !ok {
			translated, _ = known.LoadOrStore(sql, translate(sql))
		}
		return translated.(string)
	}
}

func (b *Batch) add(step func(dialect) []statement) { b.steps = append(b.steps, step) }

func (b *Batch) statements(d dialect) (all []statement) {
	for _, step := range b.steps {
		all = append(all, step(d)...)
	}
	return all
}

// Exec adds a statement that gives no rows.
func (b *Batch) Exec(sql string, args ...any) { b.Query(nil, sql, args...) }

// Query adds a statement, and a function to call for each of its rows.
func (b *Batch) Query(scan func(Scanner) error, sql string, args ...any) {
	b.add(func(d dialect) []statement {
		return []statement{d.translate(statement{sql: sql, args: args, scan: scan})}
	})
}

// Value adds a query that gives one value, or none.
func Value[T any](b *Batch, into *T, sql string, args ...any) {
	b.Query(func(row Scanner) error { return row.Scan(into) }, sql, args...)
}

// Load adds a query for a column of each of Row's fields. The SQL starts at FROM.
func Load[Row any](b *Batch, into *[]Row, from string, args ...any) {
	table := tableOf[Row]()
	b.Query(appendRow(table, into), table.selectAll+from, args...)
}

// LoadLocked is Load for rows that must stay as they are until commit.
// Unless it is to wait, it leaves out the rows that another transaction has locked.
func LoadLocked[Row any](b *Batch, into *[]Row, wait bool, from string, args ...any) {
	table := tableOf[Row]()
	b.add(func(d dialect) []statement {
		locking := statement{sql: table.selectAll + from + d.lockingSuffix(wait), args: args, scan: appendRow(table, into)}
		return []statement{d.translate(locking)}
	})
}

// Insert adds one statement for all the rows. onConflict is empty, or says what to do if a row is there already.
func Insert[Row any](b *Batch, onConflict string, rows ...Row) {
	if len(rows) == 0 {
		return
	}
	table := tableOf[Row]()
	values := make([]reflect.Value, len(rows))
	for i := range rows {
		values[i] = reflect.ValueOf(&rows[i]).Elem()
	}
	b.add(func(d dialect) []statement { return d.insert(table.name, table.columns, values, onConflict) })
}

// Edit is what has changed in a row whose key is its first field, ID.
type Edit struct {
	table *table
	row   reflect.Value
	// columns holds the key, and then those that differ.
	columns []*column
}

// Compare returns the edit that turns one row into another.
func Compare[Row any](before, after *Row) Edit {
	edit := Edit{table: tableOf[Row](), row: reflect.ValueOf(after).Elem()}
	was := reflect.ValueOf(before).Elem()
	for i, c := range edit.table.columns {
		if i == 0 || !c.equal(was, edit.row) {
			edit.columns = append(edit.columns, c)
		}
	}
	return edit
}

// Columns names those that differ.
func (e Edit) Columns() []string { return namesOf(e.columns[1:]) }

// Update adds one statement for each set of columns that the edits change.
func (b *Batch) Update(edits ...Edit) {
	alike := map[string][]reflect.Value{}
	for _, edit := range edits {
		if len(edit.columns) == 1 {
			continue
		}
		shape := edit.table.name + " " + strings.Join(edit.Columns(), " ")
		if alike[shape] == nil {
			b.add(func(d dialect) []statement { return d.update(edit.table.name, edit.columns, alike[shape]) })
		}
		alike[shape] = append(alike[shape], edit.row)
	}
}

// Clock reads the database's clock.
func (b *Batch) Clock(now *Instant) {
	b.add(func(d dialect) []statement { return []statement{d.clock(now)} })
}

// Lock waits for named locks, and holds them until the transaction ends. It takes them in sorted order.
func (b *Batch) Lock(names ...string) {
	if len(names) > 0 {
		b.add(func(d dialect) []statement { return d.lock(names) })
	}
}

// LockShared waits for a named lock that excludes Lock, but not other sharers.
func (b *Batch) LockShared(name string) {
	b.add(func(d dialect) []statement { return d.lockShared(name) })
}

// TryLock is Lock, but does not wait. It notes in taken the names that another transaction holds.
func (b *Batch) TryLock(taken map[string]bool, names ...string) {
	if len(names) > 0 {
		b.add(func(d dialect) []statement { return d.tryLock(names, taken) })
	}
}

// UseIndexes has the rest of the transaction find every row by an index. PostgreSQL would
// otherwise plan for the tables as they are now, and keep a plan that reads them whole while they grow.
func (b *Batch) UseIndexes() { b.add(dialect.useIndexes) }

// LoggedEvent is an event that has no id yet, with its payload or nil.
type LoggedEvent struct {
	Event
	Payload *Payload
}

// InsertEvents adds events to the log, in order.
func (b *Batch) InsertEvents(events ...LoggedEvent) {
	if len(events) == 0 {
		return
	}
	b.add(func(d dialect) []statement {
		statements := d.insertEvents(events)
		for i := range statements {
			statements[i].purpose = "append audit event"
		}
		return statements
	})
}

// PlaceEvents gives events their positions, counting up from the first.
func (b *Batch) PlaceEvents(ids []int64, first int64) {
	b.add(func(d dialect) []statement { return d.placeEvents(ids, first) })
}
