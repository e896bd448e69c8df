package audit_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
)

// rotate returns the log as a new process with the next secret would open it.
func (f fixture) rotate(secret string) fixture {
	f.t.Helper()
	keys, err := keyring.New(secret)
	testenv.Must(f.t, err)
	var retired []byte
	testenv.Must(f.t, f.db.Write(f.t.Context(), func(tx *models.Tx) (err error) {
		_, retired, err = f.Rotate(f.t.Context(), tx, keys)
		return err
	}))
	testenv.Contains(f.t, fmt.Sprint(f.Inherit(retired)), "were changed")
	next := open(f.t, f.db, secret)
	testenv.Must(f.t, next.Inherit(retired))
	return next
}

func TestTheLogVerifiesAcrossRotations(t *testing.T) {
	each(t, func(t *testing.T, first fixture) {
		first.grow(3)
		kept := []byte(first.verifies(3, 0).Checkpoint)
		testenv.Must(t, first.write(2))
		second := first.rotate(testenv.Secret + "2")
		second.grow(1)
		third := second.rotate(testenv.Secret + "3")
		third.verifies(8, 0)
		_, err := third.Verify(t.Context(), audit.Checks{Earlier: kept})
		testenv.Must(t, err)

		var bundle bytes.Buffer
		testenv.Must(t, third.Export(t.Context(), &bundle, audit.ExportOptions{}))
		testenv.Contains(t, bundle.String(), first.PublicKey(), second.PublicKey())
		_, err = audit.VerifyPieces(t.Context(), []audit.Piece{{Reader: &bundle}}, third.PublicKey()+"\n"+first.PublicKey(), audit.Checks{Earlier: kept})
		testenv.Must(t, err)
	})
}

func TestARetiredSecretAddsNoEvent(t *testing.T) {
	each(t, func(t *testing.T, old fixture) {
		old.grow(2)
		next := old.rotate(testenv.Secret + "2")
		testenv.Must(t, old.write(1))
		testenv.Must(t, next.Seal(t.Context()))
		next.brokenAt(4, "was not written by Twokey")
	})
}

func TestARetiredSecretSignsNoOtherHistory(t *testing.T) {
	each(t, func(_ *testing.T, old fixture) {
		old.grow(2)
		next := old.rotate(testenv.Secret + "2")
		old.tamper("DELETE FROM events", "DELETE FROM payloads", "DELETE FROM tree_hashes", "DELETE FROM checkpoints")
		old.grow(2)
		next.brokenAt(0, "a checkpoint covers 3 events")
		old.grow(1)
		next.brokenAt(6, "was not written by Twokey")
	})
}
