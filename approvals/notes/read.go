package notes

import (
	"context"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/masking"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Read returns what was said about an action that the caller may see, oldest first, as the audit log has it.
// An agent gets only the questions and its answers. An action with no notes takes no query.
func Read(ctx context.Context, stored *store.Store, caller auth.Caller, a *models.Action) (said []api.Note, err error) {
	if len(a.Notes) == 0 {
		return nil, nil
	}
	records, err := stored.Audit.Notes(stored.DB.Read(ctx), a.ID)
	m := masking.Of(a) // An edit or a policy may have made more values sensitive since.
	for _, record := range records {
		kind := kindOf(record)
		if kind == "" || (kind == api.NotePlain && caller.Agent != nil) {
			continue
		}
		said = append(said, api.Note{
			ID: record.Details.NoteID, Kind: kind, By: auth.ActorName(record.Actor), At: record.At, Text: m.Text(record.Payload.Text),
			Answers: record.Details.Answers, Findings: record.Details.Findings,
		})
	}
	return said, err
}

// kindOf is empty for an event that was tampered with.
func kindOf(record audit.Record) api.NoteKind {
	for kind, event := range eventOf {
		if audit.Type(record.Type) == event {
			return kind
		}
	}
	return ""
}
