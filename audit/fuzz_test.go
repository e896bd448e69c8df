package audit_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// However a bundle is spliced, it verifies only with the same events, and with no payload but theirs.
func FuzzBundle(f *testing.F) {
	db := dbtest.SQLite(f)
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(f, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(f, err)
	for n := range 3 {
		testenv.Must(f, db.Write(f.Context(), func(tx *models.Tx) error { return log.Append(tx, entry(n)) }))
		testenv.Must(f, log.Seal(f.Context()))
	}
	var exported bytes.Buffer
	testenv.Must(f, log.Export(f.Context(), &exported, audit.ExportOptions{Payloads: true}))
	genuine := exported.Bytes()

	type event struct {
		ID       int64              `json:"id"`
		Position int64              `json:"position"`
		Body     string             `json:"body"`
		Payload  *map[string]string `json:"payload"`
	}
	eventsOf := func(t *testing.T, bundle []byte) (events []event) {
		for text := range strings.Lines(string(bundle)) {
			var line struct {
				Event *event `json:"event"`
			}
			if testenv.Must(t, json.Unmarshal([]byte(text), &line)); line.Event != nil {
				events = append(events, *line.Event)
			}
		}
		return events
	}
	f.Add(uint16(0), uint16(0), []byte{})
	f.Add(uint16(bytes.Index(genuine, []byte("comment 1"))), uint16(1), []byte("C"))
	f.Add(uint16(bytes.Index(genuine, []byte(`"position":1`))), uint16(12), []byte(`"position":2`))
	f.Fuzz(func(t *testing.T, at, cut uint16, inserted []byte) {
		start := int(at) % len(genuine)
		spliced := slices.Concat(genuine[:start], inserted, genuine[min(start+int(cut), len(genuine)):])
		if _, err := audit.VerifyPieces(t.Context(), []audit.Piece{{Reader: bytes.NewReader(spliced)}}, log.PublicKey(), audit.Checks{}); err != nil {
			testenv.False(t, bytes.Equal(spliced, genuine))
			return
		}
		got, want := eventsOf(t, spliced), eventsOf(t, genuine)
		for i := range min(len(got), len(want)) {
			if got[i].Payload == nil {
				want[i].Payload = nil // A bundle may leave payloads out.
			}
		}
		testenv.Equal(t, got, want)
	})
}
