package models

import (
	"context"

	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// Survey is Snapshot for queries whose best plan depends on their values, such as a range of ids that may hold a day or a year.
func (db *DB) Survey(ctx context.Context, fn func(view *gorm.DB) error) error {
	return db.Snapshot(ctx, func(view *gorm.DB) error {
		if !db.Embedded() {
			// PostgreSQL would settle on one plan for all values, and compile a query for longer than it runs.
			err := view.Exec("SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)").Error
			if err != nil {
				return err
			}
		}
		return fn(view)
	})
}

// MatchedRule is the condition that an action's terms name a rule.
func MatchedRule(db *gorm.DB, rule string) clause.Expr {
	if db.Name() == "postgres" {
		// jsonb refuses a NUL, which a reason may hold.
		return gorm.Expr(`CAST(REPLACE(terms, '\u0000', '\ufffd') AS jsonb) -> 'rules' @> to_jsonb(CAST(? AS TEXT))`, rule)
	}
	return gorm.Expr("EXISTS (SELECT 1 FROM json_each(terms, '$.rules') WHERE value = ?)", rule)
}
