package audit

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/models"
)

// UnsealedSince returns when the oldest event that awaits the sealer was written, or zero if there is none.
// An event that cannot be read will never be sealed, and counts as older than any other.
func (l *Log) UnsealedSince(ctx context.Context) (models.Instant, error) {
	oldest, err := models.Find[models.Event](unsealed(l.db.Read(ctx), 0))
	if oldest == nil {
		return 0, err
	}
	since := models.Instant(1)
	if b := (body{}); json.Unmarshal(oldest.Body, &b) == nil {
		since = max(since, models.InstantOf(b.At))
	}
	return since, nil
}
