// Package periodic runs tasks on a tick.
package periodic

import (
	"context"
	"log/slog"
	"time"
)

const (
	// sparingFactor keeps a search that finds nothing to 2% of the time.
	sparingFactor = 50
	longestSpare  = 30 * time.Second
)

// Repeat runs a task on every tick, and logs a failure once and not for as long as it lasts.
func Repeat(ctx context.Context, log *slog.Logger, every time.Duration, name string, task func(context.Context) error) error {
	ticker := time.NewTicker(every)
	defer ticker.Stop()
	for failing := false; ; {
		err := task(ctx)
		switch {
		case ctx.Err() != nil:
			return nil // A task that stopping cut short has not failed.
		case err != nil && !failing:
			log.Error("cannot "+name, "error", err)
		case err == nil && failing:
			log.Info("able to " + name + " again")
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// Sparingly is for a task whose search grows with the pending actions, and that can be a little late.
// After a turn that found nothing to do, it skips turns in proportion to how long that one took.
func Sparingly(task func(context.Context) (found bool, err error)) func(context.Context) error {
	var next time.Time
	return func(ctx context.Context) error {
		began := time.Now()
		if began.Before(next) {
			return nil
		}
		found, err := task(ctx)
		if took := time.Since(began); !found && err == nil {
			next = began.Add(min(sparingFactor*took, longestSpare))
		}
		return err
	}
}

// Sleep waits, and reports false if ctx ended first.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
