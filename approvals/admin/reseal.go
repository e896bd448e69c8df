package admin

import (
	"errors"
	"fmt"

	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/digest"
	"github.com/twokey/twokey/approvals/internal/lists"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

const resealBatch = 200

// Resealed counts the rows that a rotation sealed again, and those that it left because their seal was not valid.
type Resealed struct{ Valid, Invalid int }

// Reseal puts the seal of the next secret on every row that has a valid one, in a transaction that excludes all others.
func (s *Service) Reseal(tx *models.Tx, next *keyring.Keyring) (Resealed, error) {
	r := &resealing{tx: tx, old: s.store.Keys, next: next}
	for _, table := range []interface{ reseal(*resealing) error }{
		sealedRows[models.Vote]{keyring.Vote, "id", "seal", "TRUE", func(v models.Vote) sealedRow {
			return sealedRow{[]any{v.ID}, digest.SealedVote(v), v.Seal}
		}},
		sealedRows[models.Grant]{keyring.Grant, "id", "seal", "TRUE", func(g models.Grant) sealedRow {
			return sealedRow{[]any{g.ID}, digest.SealedGrant(g), g.Seal}
		}},
		sealedRows[models.Passkey]{keyring.Passkey, "id", "seal", "TRUE", func(p models.Passkey) sealedRow {
			return sealedRow{[]any{p.ID}, p.Sealed(), p.Seal}
		}},
		sealedRows[models.Revision]{keyring.Revision, "action_id, number", "seal", "TRUE", func(r models.Revision) sealedRow {
			return sealedRow{[]any{r.ActionID, r.Number}, digest.SealedRevision(r), r.Seal}
		}},
		sealedRows[models.Publication]{keyring.Policy, "number", "seal", "TRUE", func(p models.Publication) sealedRow {
			return sealedRow{[]any{p.Number}, digest.SealedPublication(p), p.Seal}
		}},
		sealedRows[models.Catalogue]{keyring.Catalogue, "upstream", "seal", "TRUE", func(c models.Catalogue) sealedRow {
			return sealedRow{[]any{c.Upstream}, digest.SealedCatalogue(c), c.Seal}
		}},
		sealedRows[models.Action]{keyring.Call, "id", "call_seal", "call_seal <> '' AND erased_at = 0", func(a models.Action) sealedRow {
			return sealedRow{[]any{a.ID}, digest.SealedCall(&a), a.CallSeal}
		}},
	} {
		if err := table.reseal(r); err != nil {
			return Resealed{}, err
		}
	}
	return r.Resealed, nil
}

type resealing struct {
	Resealed
	tx        *models.Tx
	old, next *keyring.Keyring
}

// sealedRows describes one table: its primary key, the column of its seal, and which rows have one.
type sealedRows[Row any] struct {
	purpose            keyring.Purpose
	key, column, which string
	read               func(Row) sealedRow
}

type sealedRow struct {
	key  []any
	data []byte
	seal string
}

func (t sealedRows[Row]) reseal(r *resealing) error {
	for query := r.tx.DB; ; {
		var batch []Row
		if err := query.Where(t.which).Order(t.key).Limit(resealBatch).Find(&batch).Error; err != nil {
			return fmt.Errorf("read what is sealed as a %s: %w", t.purpose, err)
		}
		for _, row := range lists.Map(batch, t.read) {
			if !r.old.Sealed(t.purpose, row.data, row.seal) {
				r.Invalid++
				continue
			}
			r.Valid++
			if err := r.tx.Model(new(Row)).Where("("+t.key+") = ?", row.key).Update(t.column, r.next.Seal(t.purpose, row.data)).Error; err != nil {
				return err
			}
		}
		if len(batch) < resealBatch {
			return nil
		}
		query = r.tx.Where("("+t.key+") > ?", t.read(batch[len(batch)-1]).key)
	}
}

// RequireNoWorker fails while a worker is alive. One that is stopping no longer reports, but still renews its leases.
func RequireNoWorker(tx *models.Tx) error {
	now, err := tx.Now()
	if err != nil {
		return err
	}
	var alive bool
	err = tx.Raw("SELECT EXISTS (SELECT 1 FROM workers WHERE seen_at > ?) OR EXISTS (SELECT 1 FROM actions WHERE due_at > 0 AND lease <> '' AND busy_until > ?)",
		now.Add(-fleet.HeartbeatLife), now).Scan(&alive).Error
	if alive {
		return errors.New("a worker is running; stop every server and worker first (one that was killed counts for " + fleet.HeartbeatLife.String() + ")")
	}
	return err
}
