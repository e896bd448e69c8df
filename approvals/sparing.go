package approvals

import (
	"context"
	"time"
)

const (
	// sparingFactor keeps a search that finds nothing to 2% of the time.
	sparingFactor = 50
	longestSpare  = 30 * time.Second
)

// sparingly is for a chore whose search grows with the pending actions, and that can be a little late.
// After a turn that found nothing to do, it skips turns in proportion to how long that one took.
func sparingly(chore func(context.Context) (found bool, err error)) func(context.Context) error {
	var next time.Time
	return func(ctx context.Context) error {
		began := time.Now()
		if began.Before(next) {
			return nil
		}
		found, err := chore(ctx)
		if took := time.Since(began); !found && err == nil {
			next = began.Add(min(sparingFactor*took, longestSpare))
		}
		return err
	}
}
