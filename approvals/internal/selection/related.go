package selection

import (
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

// OneByOne ends a subquery that is to be run for each row. PostgreSQL would otherwise
// join it, or hash it, and so read its whole table for the sake of a few rows.
const OneByOne = " LIMIT 1 OFFSET 0"

// Related says that an action has a row in another table. Its two forms select the same actions, at different costs.
type Related struct {
	Table string
	Where clause.Expr
}

// ForEach looks the row up for each action, which suits a query that stops early.
func (r Related) ForEach() clause.Expr {
	return gorm.Expr("EXISTS (SELECT 1 FROM "+r.Table+" WHERE action_id = actions.id AND ?"+OneByOne+")", r.Where)
}

// Among reads the table once for a range of ids, which is far quicker if most of the range is to be read.
func (r Related) Among(firstID, endID string) clause.Expr {
	return gorm.Expr("actions.id IN (SELECT action_id FROM "+r.Table+" WHERE action_id >= ? AND action_id < ? AND ?)", firstID, endID, r.Where)
}
