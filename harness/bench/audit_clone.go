package bench

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// actionStory is a real action's events. Each copy of one must be sealed anew, so SQL alone cannot clone it.
type actionStory struct {
	id     string
	events []models.Event
}

// shortStories leaves the programs stopped. Its actions have no revision or vote, whose seals only approvals can make.
func (r *rig) shortStories(ctx context.Context) (stories []actionStory, err error) {
	ran, err := r.propose(ctx, r.key(0), officeRefund(firstTemplateOrder, 50, "USD"), api.StatusSucceeded)
	if err != nil {
		return nil, err
	}
	unlisted := api.Submission{Tool: "close_account", Arguments: []byte(`{"customer": "customer_1"}`), Reason: "They asked."}
	denied, err := r.propose(ctx, r.key(0), unlisted, api.StatusDenied)
	if err != nil {
		return nil, err
	}
	if _, err := r.Twokey(ctx, "", "erase", ran.ID); err != nil {
		return nil, err
	}
	for _, id := range []string{ran.ID, denied.ID} {
		story := actionStory{id: id}
		for after := int64(0); ; {
			var event models.Event
			err := r.db.QueryRowContext(ctx, "SELECT id, body FROM events WHERE action_id = $1 AND id > $2 ORDER BY id LIMIT 1", id, after).Scan(&event.ID, &event.Body)
			if errors.Is(err, sql.ErrNoRows) {
				break
			} else if err != nil {
				return nil, err
			}
			story.events, after = append(story.events, event), event.ID
		}
		stories = append(stories, story)
	}
	return stories, r.stop()
}

// growLog clones the stories until the log has about so many events, has them sealed, and returns how many it has.
func (r *rig) growLog(ctx context.Context, stories []actionStory, size int) (events int, err error) {
	keys, err := keyring.New(r.secret)
	if err != nil {
		return 0, err
	}
	var lastID int64
	if err := r.db.QueryRowContext(ctx, "SELECT COUNT(*), MAX(id) FROM events").Scan(&events, &lastID); err != nil {
		return 0, err
	}
	if err := r.exec(ctx, "CREATE TABLE clones (id TEXT, template TEXT)", "CREATE TABLE cloned_events (id BIGINT, template BIGINT)"); err != nil {
		return 0, err
	}
	bytesLiteral := "x'%x'"
	if r.Postgres != nil {
		bytesLiteral = `'\x%x'`
	}
	for events < size {
		var actions, rows, origins []string
		for len(actions) < 500 && events < size {
			story, id := stories[len(actions)%len(stories)], models.NewID(models.ActionIDPrefix, models.InstantOf(time.Now()))
			actions = append(actions, fmt.Sprintf("('%s', '%s')", id, story.id))
			for _, event := range story.events {
				lastID, events = lastID+1, events+1
				body := bytes.ReplaceAll(event.Body, []byte(story.id), []byte(id))
				rows = append(rows, fmt.Sprintf("(%d, '%s', "+bytesLiteral+", '%s')", lastID, id, body, keys.Seal(keyring.Event, body)))
				origins = append(origins, fmt.Sprintf("(%d, %d)", lastID, event.ID))
			}
		}
		err := r.exec(ctx, "INSERT INTO clones VALUES "+strings.Join(actions, ", "), "INSERT INTO cloned_events VALUES "+strings.Join(origins, ", "),
			"INSERT INTO events (id, action_id, body, seal) VALUES "+strings.Join(rows, ", "))
		if err != nil {
			return 0, err
		}
	}
	return events, inTurn(
		func() error {
			return r.copyRows(ctx, "actions", columns{"id": "c.id", "repeat_key": "''"}, ofClones("actions", "id"))
		},
		func() error {
			return r.copyRows(ctx, "payloads", columns{"event_id": "c.id"}, "cloned_events AS c CROSS JOIN payloads AS t WHERE t.event_id = c.template")
		},
		func() error { return r.exec(ctx, "DROP TABLE cloned_events") },
		func() error {
			if r.Postgres == nil {
				return nil
			}
			return r.exec(ctx, "SELECT setval(pg_get_serial_sequence('events', 'id'), MAX(id)) FROM events")
		},
		func() error { _, err := r.Twokey(ctx, "", "audit", "checkpoint"); return err },
		func() error { return r.settle(ctx) },
	)
}
