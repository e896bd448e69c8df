package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/models"
)

// firstTemplateOrder is the order of the first template. Each later one has the next.
const firstTemplateOrder = 9_000_000

func officeRefund(order, dollars int, currency string) api.Submission {
	return callOf("refund", `{"order": "%d", "amount": %d, "currency": %q}`, order, dollars, currency)
}

// backlog leaves some refunds pending with support, and returns their ids.
func (r *rig) backlog(ctx context.Context, size int) (ids []string, err error) {
	for i := range size {
		action, err := r.propose(ctx, r.key(i), officeRefund(9_500_000+i, 200+i, "USD"), api.StatusPending)
		if err != nil {
			return nil, err
		}
		ids = append(ids, action.ID)
	}
	return ids, nil
}

// columns holds the SQL for the columns in which a copy differs from its original.
type columns map[string]string

// copyRows inserts a copy of each row t that a FROM clause yields.
func (r *rig) copyRows(ctx context.Context, table string, changed columns, from string) error {
	rows, err := r.db.QueryContext(ctx, "SELECT * FROM "+table+" LIMIT 0")
	if err != nil {
		return err
	}
	names, err := rows.Columns()
	if err := errors.Join(err, rows.Err(), rows.Close()); err != nil {
		return err
	}
	values := make([]string, len(names))
	for i, name := range names {
		values[i] = cmp.Or(changed[name], "t."+name)
	}
	return r.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM %s", table, strings.Join(names, ", "), strings.Join(values, ", "), from))
}

// cloneOrder is the order that clone number n is about. No two share one, and they come in no order.
func cloneOrder(n int) int { return 1_000_000 + n*7919%8_000_000 }

// cloning asks for the clones numbered from first up to end. Number n is a copy of template n modulo their count,
// submitted n+1 gaps before a time.
type cloning struct {
	templates  []string
	first, end int
	before     time.Time
	gap        time.Duration
	// also changes more columns of each action, and afterwards holds statements to run once they are stored.
	also       columns
	afterwards []string
}

// grow stops the programs, stores the clones, and starts again. It returns how long that start took until the segments were built.
func (r *rig) grow(ctx context.Context, c cloning, serverArgs ...string) (time.Duration, error) {
	var began time.Time
	err := inTurn(
		r.stop,
		func() error { return r.planClones(ctx, c) },
		func() error { return r.cloneActions(ctx, c.also) },
		func() error { return r.exec(ctx, c.afterwards...) },
		func() error { return r.settle(ctx) },
		func() error { began = time.Now(); return r.start(ctx, serverArgs...) },
		func() error { return r.awaitSegments(ctx) },
	)
	return time.Since(began), err
}

// planClones fills the table clones.
func (r *rig) planClones(ctx context.Context, c cloning) error {
	timeHex, randomHex := "printf('%014x', at)", "lower(hex(randomblob(8)))"
	if r.Postgres != nil {
		timeHex, randomHex = "lpad(to_hex(at), 14, '0')", "substr(md5(random()::text), 1, 16)"
	}
	slots := make([]string, len(c.templates))
	for i, id := range c.templates {
		slots[i] = fmt.Sprintf("WHEN %d THEN '%s'", i, id)
	}
	return r.exec(ctx, "DROP TABLE IF EXISTS clones", fmt.Sprintf(`CREATE TABLE clones AS
		WITH RECURSIVE numbers(n) AS (SELECT CAST(%[2]d - 1 AS BIGINT) UNION ALL SELECT n - 1 FROM numbers WHERE n > %[1]d),
			timed AS (SELECT n, n %% %[3]d AS slot, %[4]d - (n + 1) * %[5]d AS at FROM numbers)
		SELECT 'act_' || %[6]s || %[7]s AS id, at, %[7]s AS nonce, CASE slot %[8]s END AS template,
			CAST(%[9]d + slot AS TEXT) AS old_order, CAST(1000000 + n * 7919 %% 8000000 AS TEXT) AS new_order FROM timed`,
		c.first, c.end, len(c.templates), models.InstantOf(c.before), c.gap.Microseconds(), timeHex, randomHex, strings.Join(slots, " "), firstTemplateOrder))
}

// ofClones joins each planned clone, as c, with its template's rows in a table.
func ofClones(table, idColumn string) string {
	return "clones AS c CROSS JOIN " + table + " AS t WHERE t." + idColumn + " = c.template"
}

// cloneActions stores the planned clones with their viewers, targets and votes, and without events or revisions.
func (r *rig) cloneActions(ctx context.Context, also columns) error {
	reworded := func(text string) string {
		return "REPLACE(REPLACE(" + text + ", c.old_order, c.new_order), '" + officeReference + "', 're_' || c.nonce)"
	}
	action := columns{
		"id": "c.id", "repeat_key": "'key:' || c.nonce", "fingerprint": "c.nonce || t.fingerprint",
		"summary": reworded("t.summary"), "reference": reworded("t.reference"), "search_text": "REPLACE(" + reworded("t.search_text") + ", t.id, c.id)",
	}
	for _, moment := range []string{"created_at", "moved_at", "authorized_at", "parked_at", "approved_at", "started_at"} {
		action[moment] = "CASE WHEN t." + moment + " > 0 THEN c.at ELSE 0 END"
	}
	// People take up to ten minutes.
	const decided = "c.at + CAST(c.new_order AS BIGINT) % 600 * 1000000"
	action["decided_at"], action["finished_at"] = "CASE WHEN t.decided_at > 0 THEN "+decided+" ELSE 0 END", "CASE WHEN t.finished_at > 0 THEN "+decided+" ELSE 0 END"
	maps.Copy(action, also)
	if err := r.copyRows(ctx, "actions", action, ofClones("actions", "id")); err != nil {
		return err
	}
	return errors.Join(
		r.copyRows(ctx, "viewers", columns{"action_id": "c.id"}, ofClones("viewers", "action_id")),
		r.copyRows(ctx, "action_targets", columns{"action_id": "c.id", "target": "c.nonce || t.target", "label": reworded("t.label")}, ofClones("action_targets", "action_id")),
		r.copyRows(ctx, "votes", columns{"id": "c.id || t.id", "action_id": "c.id", "asked_at": "c.at", "cast_at": decided}, ofClones("votes", "action_id")),
	)
}

// settle does what the database would have done by itself over time, and has the segments built anew: no event tells of a clone.
func (r *rig) settle(ctx context.Context) error {
	if err := r.exec(ctx, "DROP TABLE clones"); err != nil {
		return err
	}
	if r.Postgres != nil {
		return r.exec(ctx, "DELETE FROM segments", "VACUUM ANALYZE", "CHECKPOINT")
	}
	return r.exec(ctx, "PRAGMA foreign_keys = 1; DELETE FROM segments; PRAGMA foreign_keys = 0", "PRAGMA wal_checkpoint(TRUNCATE)")
}

// awaitSegments returns once the worker has built all but the newest, which holds at most a day's or a few thousand actions.
func (r *rig) awaitSegments(ctx context.Context) error {
	today := models.FirstID(models.ActionIDPrefix, models.InstantOf(time.Now().Truncate(24*time.Hour)))
	return await(ctx, "the segments are built", 500*time.Millisecond, func() (built bool, err error) {
		err = r.db.QueryRowContext(ctx, `SELECT COALESCE(MAX(first_id) >= $1 AND (SELECT COUNT(*) FROM actions WHERE id >= (SELECT MAX(first_id) FROM segments)) < 5000, FALSE)
			FROM segments`, today).Scan(&built)
		return built, err
	})
}
