package audit_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// dropConstraints swaps the table for one that accepts any row.
const dropConstraints = "CREATE TABLE loose AS SELECT * FROM events; DROP TABLE events; ALTER TABLE loose RENAME TO events; "

// Each case starts from events 1 to 8 under checkpoints of sizes 4 and 8, and an unsealed event 9.
func TestVerifyNamesTheFirstBrokenEvent(t *testing.T) {
	t.Parallel()
	const (
		insert   = "INSERT INTO events (id, action_id, body, seal, position) SELECT 20, action_id, body, %s FROM events WHERE id = 2"
		copyHash = "UPDATE tree_hashes SET hash = (SELECT hash FROM tree_hashes WHERE stored_index = 0) WHERE stored_index = %d"
	)
	for _, c := range []struct {
		name, statements string
		event            int64
		cause            string
	}{
		{"changed body", "UPDATE events SET body = (SELECT body FROM events WHERE id = 1) WHERE id = 3", 3, "it was changed"},
		{"changed before sealing", "UPDATE events SET body = (SELECT body FROM events WHERE id = 1) WHERE id = 9", 9, "it was changed"},
		{"moved to another action", "UPDATE events SET action_id = 'act_x' WHERE id = 3", 3, "another action"},
		{"first deleted", "DELETE FROM events WHERE id = 1", 2, "at position 0, is missing"},
		{"deleted", "DELETE FROM events WHERE id = 6", 7, "at position 5, is missing"},
		{
			"deleted and the gap closed", "DELETE FROM events WHERE id = 7; UPDATE events SET position = 6 WHERE id = 8",
			8, "not the event that was sealed at position 6",
		},
		{"forged", fmt.Sprintf(insert, "'forged', NULL"), 20, "not written by Twokey"},
		{"forged with a position", fmt.Sprintf(insert, "'forged', 8"), 20, "not written by Twokey"},
		{"forged below every position", fmt.Sprintf(insert, "'forged', -9223372036854775807 - 1"), 0, "holds 10 events, but only 9"},
		{"copied", dropConstraints + fmt.Sprintf(insert, "seal, NULL"), 20, "a copy of event 2"},
		{"copied before the first", dropConstraints + fmt.Sprintf(insert, "seal, -1"), 20, "position -1 is not its own"},
		{
			"positions swapped",
			"UPDATE events SET position = 99 WHERE id = 2; UPDATE events SET position = 1 WHERE id = 3; UPDATE events SET position = 2 WHERE id = 2",
			3, "not the event that was sealed at position 1",
		},
		{
			"ids swapped",
			"DELETE FROM payloads; UPDATE events SET id = 99 WHERE id = 2; UPDATE events SET id = 2 WHERE id = 3; UPDATE events SET id = 3 WHERE id = 99",
			3, "not the event that was sealed at position 1",
		},
		{"changed payload", "UPDATE payloads SET body = (SELECT body FROM payloads WHERE event_id = 2) WHERE event_id = 5", 5, "payload was changed"},
		{"changed leaf hash", fmt.Sprintf(copyHash, tlog.StoredHashIndex(0, 2)), 3, "not the event that was sealed"},
		{"changed inner hash", fmt.Sprintf(copyHash, tlog.StoredHashIndex(1, 2)), 6, "which ends with it, was changed"},
		{"tail cut off", "DELETE FROM events WHERE id > 6", 0, "covers 8 events, but the log ends after 6"},
		{"tail cut off with its checkpoint", "DELETE FROM events WHERE id > 4; DELETE FROM checkpoints WHERE size = 8", 0, "the stored tree goes on"},
		{"last checkpoint deleted", "DELETE FROM checkpoints WHERE size = 8", 5, "no checkpoint covers"},
		{"forged checkpoint", "UPDATE checkpoints SET note = 'x' || note WHERE size = 8", 5, "not signed with this log's key"},
		{
			"checkpoint replayed", "UPDATE checkpoints SET note = (SELECT note FROM checkpoints WHERE size = 4) WHERE size = 8",
			5, "not the ones that were signed",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			each(t, func(t *testing.T, f fixture) {
				f.grow(4, 4)
				testenv.Must(t, f.write(1))
				f.verifies(8, 1)
				f.tamper(strings.Split(c.statements, "; ")...)
				f.brokenAt(c.event, c.cause)
			})
		})
	}
}

func TestRecomputedTreeDoesNotMatchTheSignature(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(2)
		testenv.Must(t, f.write(1))
		f.tamper("DELETE FROM events WHERE id = 2", "UPDATE events SET position = 1 WHERE id = 3")
		events := rows[models.Event](f, "position")
		for index, hash := range map[int]tlog.Hash{1: rootOf(events[1:]), 2: rootOf(events)} {
			dbtest.Exec(t, f.db, "UPDATE tree_hashes SET hash = ? WHERE stored_index = ?", hash[:], index)
		}
		f.brokenAt(1, "not the ones that were signed")
	})
}

func TestTableRefusesACopiedEvent(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(1)
		err := f.db.Write(t.Context(), func(tx *models.Tx) error {
			return tx.Exec("INSERT INTO events (action_id, body, seal) SELECT action_id, body, seal FROM events").Error
		})
		testenv.Contains(t, strings.ToLower(fmt.Sprint(err)), "unique")
		f.verifies(1, 0)
	})
}
