package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// retiredKeys is what is kept of an earlier secret, since events cannot be sealed again. It counts only
// for the log's first Size events, and those are fixed by the next checkpoint, which the next secret signed.
type retiredKeys struct {
	Size      int64  `json:"size"`
	EventKey  []byte `json:"event_key"`
	PublicKey string `json:"public_key"`
}

// Inherit takes up the keys that the last rotation returned, if there was one. Call it before the log is shared.
func (l *Log) Inherit(encrypted []byte) error {
	if len(encrypted) == 0 {
		return nil
	}
	plain, err := l.keys.Decrypt(keyring.Retired, encrypted)
	if err != nil {
		return broken(0, "the keys that were kept from earlier secrets were changed")
	}
	return json.Unmarshal(plain, &l.retired)
}

// Rotate closes the old secret's part of the log and opens the new one's, in a transaction that excludes all others.
// It returns the log under the new keys, and the retired ones, encrypted, for the caller to store.
func (l *Log) Rotate(ctx context.Context, tx *models.Tx, keys *keyring.Keyring) (next *Log, encrypted []byte, err error) {
	if next, err = New(l.db, keys, l.deploymentID); err != nil {
		return nil, nil, err
	}
	inside := *l
	inside.db = tx.View()
	if err := inside.Seal(ctx); err != nil {
		return nil, nil, err
	}
	tree, err := l.restore(tx.DB)
	if err != nil {
		return nil, nil, fmt.Errorf("the audit log cannot be extended; run `twokey audit verify`: %w", err)
	}
	next.retired = append(slices.Clone(l.retired), retiredKeys{Size: tree.size, EventKey: l.keys.Key(keyring.Event), PublicKey: l.PublicKey()})
	if slices.ContainsFunc(next.retired, func(old retiredKeys) bool { return old.PublicKey == next.PublicKey() }) {
		return nil, nil, errors.New("the new secret is one that this deployment has had before")
	}
	if err := next.Append(tx, Entry{Type: SecretRotated, Actor: Operator, Details: Details{RetiredKey: l.PublicKey()}}); err != nil {
		return nil, nil, err
	}
	// Any other that is still unsealed is forged, and is passed over again.
	var waiting []models.Event
	if err := unsealed(tx.DB, 0).Find(&waiting).Error; err != nil {
		return nil, nil, err
	}
	if err := next.extend(tx, tree, waiting); err != nil {
		return nil, nil, err
	}
	encrypted, err = keys.Encrypt(keyring.Retired, canon.Marshal(next.retired))
	return next, encrypted, err
}

// eventKey returns the one key under which an event counts. For one without a position, that is always the present key.
func (l *Log) eventKey(event models.Event) []byte {
	for _, old := range l.retired {
		if event.Position != nil && *event.Position >= 0 && *event.Position < old.Size {
			return old.EventKey
		}
	}
	return l.keys.Key(keyring.Event)
}

// firstOwnCheckpoint is the size of the checkpoint that was signed at the last rotation, or zero.
func (l *Log) firstOwnCheckpoint() int64 {
	if len(l.retired) == 0 {
		return 0
	}
	return l.retired[len(l.retired)-1].Size + 1
}
