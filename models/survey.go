package models

import (
	"context"

	"gorm.io/gorm"
)

// Survey is Snapshot for queries whose best plan depends on their values, such as a range of ids that may hold a day or a year.
func (db *DB) Survey(ctx context.Context, fn func(view *gorm.DB) error) error {
	return db.Snapshot(ctx, func(view *gorm.DB) error {
		if _, ok := db.dialect.(postgresDialect); ok {
			// PostgreSQL would settle on one plan for all values, and compile a query for longer than it runs.
			err := view.Exec("SELECT set_config('plan_cache_mode', 'force_custom_plan', true), set_config('jit', 'off', true)").Error
			if err != nil {
				return err
			}
		}
		return fn(view)
	})
}
