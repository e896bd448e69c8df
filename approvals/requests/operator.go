package requests

import (
	"context"
	"time"

	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// ShowOperatorFor is how long admins are shown what the command line has changed.
const ShowOperatorFor = 7 * 24 * time.Hour

// OperatorChange is a change that was made on the command line, which needs no second person.
type OperatorChange struct {
	At   time.Time
	Text string
}

// OperatorChanges lists the recent ones since set-up ended, newest first.
func (s *Service) OperatorChanges(ctx context.Context, by auth.Caller) (changes []OperatorChange, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	setUpEnded, err := s.directory.SetUpEnded(ctx)
	if setUpEnded == 0 {
		return nil, err
	}
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	records, err := s.store.Audit.ByOperator(s.store.DB.Read(ctx), setUpEnded)
	for _, record := range records {
		if text := describe.OperatorChange(record); text != "" && now.Time().Sub(record.At) < ShowOperatorFor {
			changes = append(changes, OperatorChange{At: record.At, Text: text})
		}
	}
	return changes, err
}
