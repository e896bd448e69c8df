package approvals_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

// rotation says what rotating the secret does about each purpose of the keyring.
var rotation = map[keyring.Purpose]string{
	keyring.Vote: "resealed", keyring.Grant: "resealed", keyring.Revision: "resealed",
	keyring.Policy: "resealed", keyring.Catalogue: "resealed", keyring.Call: "resealed", keyring.Passkey: "resealed",
	keyring.Challenge: "not stored, so a sign-in that is under way starts again",
	keyring.Event:     "retired by the audit log", keyring.Checkpoint: "retired by the audit log",
	keyring.Deployment: "written anew", keyring.Retired: "written anew",
	keyring.SentForm: "not from the secret", keyring.FormResult: "not from the secret",
}

func TestRotationKnowsEveryPurpose(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("../internal/keyring/*.go")
	testenv.Must(t, err)
	var declared []keyring.Purpose
	for _, file := range files {
		source, err := os.ReadFile(file)
		testenv.Must(t, err)
		for _, match := range regexp.MustCompile(`Purpose(?: = |\()"(.+?)"`).FindAllSubmatch(source, -1) {
			declared = append(declared, keyring.Purpose(match[1]))
		}
	}
	testenv.Equal(t, slices.Sorted(maps.Keys(rotation)), slices.Sorted(slices.Values(declared)))
}

// seals returns what is in every column that is named like a seal, but for the events'.
func (w *world) seals() map[string][]string {
	db, found := w.db.Read(w.ctx), map[string][]string{}
	tables, err := db.Migrator().GetTables()
	testenv.Must(w.t, err)
	for _, table := range slices.DeleteFunc(tables, func(name string) bool { return name == "events" }) {
		rows, err := db.Raw("SELECT * FROM " + table + " LIMIT 0").Rows()
		testenv.Must(w.t, err)
		columns, err := rows.Columns()
		testenv.Must(w.t, errors.Join(err, rows.Err(), rows.Close()))
		for _, column := range slices.DeleteFunc(columns, func(name string) bool { return !strings.Contains(name, "seal") }) {
			var values []string
			testenv.Must(w.t, db.Table(table).Where(column+" <> ''").Pluck(column, &values).Error)
			found[table+"."+column] = values
		}
	}
	return found
}

func (w *world) rotate() (resealed admin.Resealed) {
	next, err := keyring.New(testenv.Secret + " no longer")
	testenv.Must(w.t, err)
	testenv.Must(w.t, w.db.Write(w.ctx, func(tx *models.Tx) (err error) {
		if resealed, err = w.Reseal(tx, next); err == nil {
			w.log, _, err = w.log.Rotate(w.ctx, tx, next)
		}
		return err
	}))
	w.keys = next
	w.restart()
	return resealed
}

func TestRotationResealsEveryColumnAndKeepsGrantsAndCalls(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.publish(usualRules+grantable, idempotent)
		w.process(w.granted("job", api.GrantTool))
		w.shop.next(performAndAnswer(500, ""))
		running := w.is(w.refund("a", small), api.StatusRunning)
		const catalogues = 201 // One more than a batch.
		rows := make([]models.Catalogue, catalogues)
		for i := range rows {
			name := strings.Repeat("u", i+1)
			rows[i] = models.Catalogue{Upstream: name, Tools: []byte("{}"), Seal: w.keys.Seal(keyring.Catalogue, canon.Marshal([]string{name, "", ""}))}
		}
		passkey := models.Passkey{ID: "key", PersonID: w.rex.Person.ID, Host: "twokey.example", PublicKey: "public", CreatedAt: 1}
		passkey.Seal = w.keys.Seal(keyring.Passkey, passkey.Sealed())
		testenv.Must(t, w.db.Write(w.ctx, func(tx *models.Tx) error { return errors.Join(tx.Create(rows).Error, tx.Create(&passkey).Error) }))

		before := w.seals()
		testenv.Equal(t, w.rotate().Invalid, 0)
		testenv.Equal(t, len(before["catalogues.seal"]), catalogues)
		for column, after := range w.seals() {
			if len(after) == 0 || slices.ContainsFunc(after, func(seal string) bool { return slices.Contains(before[column], seal) }) {
				t.Errorf("%s has no row in this test, or rotation left a seal in it as it was", column)
			}
		}
		w.is(w.propose(note(1)), api.StatusSucceeded)
		w.is(w.process(w.skipWait(running)), api.StatusSucceeded)
		w.shop.saw(4, 3)
		w.rowsAgreeWithTheLog()
	})
}

func TestRotationMakesNoForgedVoteGoodAndTheOldSecretForgesNone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		changed, replayed := w.approve(w.refund("a", large), w.sam), w.approve(w.refund("b", large), w.sam)
		oldSeal := w.card(replayed, w.sam).Votes[0].Seal
		dbtest.Exec(t, w.db, "UPDATE votes SET person_id = ? WHERE action_id = ?", w.sue.Person.ID, changed.ID)
		testenv.Equal(t, w.rotate().Invalid, 1)
		testenv.Equal(t, len(w.card(replayed, w.sam).Votes), 1)
		dbtest.Exec(t, w.db, "UPDATE votes SET seal = ? WHERE action_id = ?", oldSeal, replayed.ID)
		for _, a := range []*models.Action{changed, replayed} {
			testenv.Equal(t, w.process(w.approve(a, w.fay)).ApprovalsGiven, 1)
		}
		w.shop.sawNothing()
	})
}
