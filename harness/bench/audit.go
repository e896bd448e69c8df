package bench

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

const (
	auditEvents = 1_000_000
	// auditSlack is how much more time an event, or memory a command, may take at ten times the size.
	auditSlack = 1.5
)

// commandCost is what one run of a command took.
type commandCost struct {
	took      time.Duration
	peakBytes uint64
}

func auditLog(ctx context.Context, setup Setup) error {
	large := setup.scaled(auditEvents)
	fmt.Fprintf(setup.Out, "%d events and a tenth of that: of actions that ran and were erased, and as many that were denied and have payloads.\n", large)
	return officePlan.onEach(ctx, setup, func(r *rig) error {
		stories, err := r.shortStories(ctx)
		if err != nil {
			return err
		}
		key, err := r.Twokey(ctx, "", "audit", "key")
		if err != nil {
			return err
		}
		bundle := filepath.Join(r.Dir, "bundle.jsonl")
		var before []commandCost
		for _, size := range []int{large / 10, large} {
			events, err := r.growLog(ctx, stories, size)
			if err != nil {
				return err
			}
			verified := fmt.Sprintf("verifies: %d sealed events", events+1) // The export logs itself.
			for i, command := range []struct {
				name, prints string
				args         []string
			}{
				{"export", "", []string{"export", "--payloads", "--output", bundle}},
				{"verify the bundle", verified, []string{"verify", bundle, "--key", key}},
				{"verify the database", verified, []string{"verify"}},
			} {
				cost, err := r.costOf(ctx, command.prints, append([]string{"audit"}, command.args...))
				if err != nil {
					return err
				}
				if size < large {
					before = append(before, cost)
					continue
				}
				name, tenth := command.name, before[i]
				r.judge(fmt.Sprintf("%s (%.1f s at a tenth)", name, tenth.took.Seconds()), fmt.Sprintf("%.1f s", cost.took.Seconds()),
					fmt.Sprintf("linear: at most %.0f times that", 10*auditSlack), cost.took.Seconds() <= 10*auditSlack*tenth.took.Seconds())
				r.judge(fmt.Sprintf("%s, peak size (%s at a tenth)", name, megabytes(tenth.peakBytes)), megabytes(cost.peakBytes),
					fmt.Sprintf("flat: at most %.1f times that", auditSlack), float64(cost.peakBytes) <= auditSlack*float64(tenth.peakBytes))
			}
			if err := os.Remove(bundle); err != nil {
				return err
			}
		}
		return nil
	})
}

// costOf watches the peak in /proc: the one that comes with the exit status counts the parent's memory too.
func (r *rig) costOf(ctx context.Context, prints string, args []string) (cost commandCost, err error) {
	var output bytes.Buffer
	command, began := r.Command(ctx, "twokey", args...), time.Now()
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		return cost, err
	}
	ended := make(chan error)
	go func() { ended <- command.Wait() }()
	for {
		select {
		case <-time.After(20 * time.Millisecond):
			peak, _ := peakBytes(command.Process.Pid) // It may just have ended.
			cost.peakBytes = max(cost.peakBytes, peak)
		case err := <-ended:
			cost.took = time.Since(began)
			if err != nil || !strings.Contains(output.String(), prints) {
				return cost, errors.Join(err, fmt.Errorf("twokey %s should print %q:\n%s", strings.Join(args, " "), prints, &output))
			}
			return cost, nil
		}
	}
}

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
	err = errors.Join(
		r.copyRows(ctx, "actions", columns{"id": "c.id", "repeat_key": "''"}, ofClones("actions", "id")),
		r.copyRows(ctx, "payloads", columns{"event_id": "c.id"}, "cloned_events AS c CROSS JOIN payloads AS t WHERE t.event_id = c.template"),
		r.exec(ctx, "DROP TABLE cloned_events"),
	)
	if err == nil && r.Postgres != nil {
		err = r.exec(ctx, "SELECT setval(pg_get_serial_sequence('events', 'id'), MAX(id)) FROM events")
	}
	if err != nil {
		return 0, err
	}
	_, err = r.Twokey(ctx, "", "audit", "checkpoint")
	return events, errors.Join(err, r.settle(ctx))
}
