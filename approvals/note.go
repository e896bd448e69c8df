package approvals

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/notes"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// AddNote adds a person's note or question, or the agent's answer. Repeating one is harmless.
func (s *Service) AddNote(ctx context.Context, by auth.Caller, id string, note api.NewNote, idempotencyKey string) (*models.Action, error) {
	return s.apply(ctx, id, addNote{byCaller{by}, notes.Draft{NewNote: note, By: by, IdempotencyKey: idempotencyKey}})
}

type addNote struct {
	byCaller
	draft notes.Draft
}

func (c addNote) decide(d *decision) error {
	if err := d.requireVisible(c.caller); err != nil {
		return err
	}
	event, err := notes.Add(d.Action, c.draft, d.Facts)
	if event != nil {
		d.record(event.Type, event.Details, &audit.Payload{Text: event.Text})
	}
	return err
}
