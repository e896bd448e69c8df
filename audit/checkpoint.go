package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// checkpointSigner signs and opens checkpoints: notes of three lines, with the log's origin, size and root hash.
type checkpointSigner struct {
	publicKey string
	signer    note.Signer
	verifier  note.Verifier
}

// newCheckpointSigner derives the Ed25519 key from the secret, so that every process signs alike.
func newCheckpointSigner(keys *keyring.Keyring, origin string) (s checkpointSigner, err error) {
	var privateKey string
	if privateKey, s.publicKey, err = note.GenerateKey(bytes.NewReader(keys.Key(keyring.Checkpoint)), origin); err != nil {
		return s, err
	}
	if s.signer, err = note.NewSigner(privateKey); err != nil {
		return s, err
	}
	s.verifier, err = note.NewVerifier(s.publicKey)
	return s, err
}

// PublicKey returns the key that checkpoints verify under.
func (l *Log) PublicKey() string { return l.signer.publicKey }

func (s checkpointSigner) sign(tree tlog.Tree) (string, error) {
	text := fmt.Sprintf("%s\n%d\n%s\n", s.signer.Name(), tree.N, tree.Hash)
	signed, err := note.Sign(&note.Note{Text: text}, s.signer)
	return string(signed), err
}

func (s checkpointSigner) open(signed string) (tlog.Tree, error) {
	return openCheckpoint(s.verifier, signed)
}

func openCheckpoint(key note.Verifier, signed string) (tree tlog.Tree, err error) {
	if !strings.Contains(signed, "\n\n— ") {
		return tlog.Tree{}, errNotWhole
	}
	opened, err := note.Open([]byte(signed), note.VerifierList(key))
	if err != nil {
		return tlog.Tree{}, errors.New("it is not signed with this log's key")
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) != 4 || lines[0] != key.Name() {
		return tlog.Tree{}, errors.New("it is not a checkpoint of this log")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return tlog.Tree{}, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, err
}

// Checkpoint is a signed statement of the log's size and root hash.
type Checkpoint struct {
	// Note is the statement with its signature, as an auditor keeps it.
	Note string
	Size int64
	Root string
	// SignedAt is not under the signature. It is zero for an empty log.
	SignedAt time.Time
}

// Checkpoint returns the latest checkpoint, or that of an empty log. One with a bad signature is a *BrokenError.
func (l *Log) Checkpoint(ctx context.Context) (Checkpoint, error) {
	return l.CheckpointUpTo(ctx, math.MaxInt64)
}

// SealedCheckpoint is Checkpoint, once all that waits has been sealed.
func (l *Log) SealedCheckpoint(ctx context.Context) (Checkpoint, error) {
	if err := l.Seal(ctx); err != nil {
		return Checkpoint{}, err
	}
	return l.Checkpoint(ctx)
}

// CheckpointUpTo is Checkpoint for the log as it was with at most so many events.
func (l *Log) CheckpointUpTo(ctx context.Context, size int64) (Checkpoint, error) {
	last, err := models.Find[models.Checkpoint](l.db.Read(ctx).Where("size <= ?", size).Order("size DESC"))
	if err != nil {
		return Checkpoint{}, err
	}
	if last == nil {
		empty, err := newFrontier(0).tree()
		if err != nil {
			return Checkpoint{}, err
		}
		signed, err := l.signer.sign(empty)
		return Checkpoint{Note: signed, Root: empty.Hash.String()}, err
	}
	tree, err := l.signer.open(last.Note)
	if err != nil {
		return Checkpoint{}, broken(0, "the last checkpoint is not valid: %v", err)
	}
	return Checkpoint{Note: last.Note, Size: tree.N, Root: tree.Hash.String(), SignedAt: last.SignedAt.Time()}, nil
}

// verifiers are the public keys of a log, the present one first.
type verifiers []verifier

// verifier counts for checkpoints of at most upTo events.
type verifier struct {
	key  note.Verifier
	upTo int64
}

var errNoPublicKey = errors.New("the key is not a public key; it should look like twokey/NAME+1a2b3c4d+AbC…")

func parseVerifiers(publicKeys string) (keys verifiers, err error) {
	for publicKey := range strings.FieldsSeq(publicKeys) {
		key, err := note.NewVerifier(publicKey)
		if err != nil {
			return nil, errNoPublicKey
		}
		keys = append(keys, verifier{key, math.MaxInt64})
	}
	if len(keys) == 0 {
		return nil, errNoPublicKey
	}
	return keys, nil
}

func (l *Log) verifiers() (verifiers, error) {
	keys := verifiers{{l.signer.verifier, math.MaxInt64}}
	for _, old := range l.retired {
		key, err := note.NewVerifier(old.PublicKey)
		if err != nil {
			return nil, err
		}
		keys = append(keys, verifier{key, old.Size})
	}
	return keys, nil
}

func (keys verifiers) open(signed string) (tlog.Tree, error) {
	tree, err := openCheckpoint(keys[0].key, signed)
	if err == nil {
		return tree, nil
	}
	for _, old := range keys[1:] {
		switch tree, err := openCheckpoint(old.key, signed); {
		case err != nil:
		case tree.N > old.upTo:
			return tlog.Tree{}, fmt.Errorf("it is signed with a key that was retired after %d events", old.upTo)
		default:
			return tree, nil
		}
	}
	return tlog.Tree{}, err
}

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
