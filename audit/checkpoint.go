package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// notary signs and opens checkpoints: notes of three lines, with the log's origin, size and root hash.
type notary struct {
	publicKey string
	signer    note.Signer
	verifier  note.Verifier
}

// newNotary derives the Ed25519 key from the secret, so that every process signs alike.
func newNotary(keys *keyring.Keyring, origin string) (n notary, err error) {
	var privateKey string
	if privateKey, n.publicKey, err = note.GenerateKey(bytes.NewReader(keys.Key(keyring.Checkpoint)), origin); err != nil {
		return notary{}, err
	}
	if n.signer, err = note.NewSigner(privateKey); err != nil {
		return notary{}, err
	}
	n.verifier, err = note.NewVerifier(n.publicKey)
	return n, err
}

// PublicKey returns the key that checkpoints verify under.
func (l *Log) PublicKey() string { return l.notary.publicKey }

func (n notary) sign(tree tlog.Tree) (string, error) {
	text := fmt.Sprintf("%s\n%d\n%s\n", n.signer.Name(), tree.N, tree.Hash)
	signed, err := note.Sign(&note.Note{Text: text}, n.signer)
	return string(signed), err
}

func (n notary) open(signed string) (tlog.Tree, error) { return openCheckpoint(n.verifier, signed) }

func openCheckpoint(key note.Verifier, signed string) (tree tlog.Tree, err error) {
	if !strings.Contains(signed, "\n\n— ") {
		return tlog.Tree{}, errors.New("it is not signed, or not whole: a checkpoint is three lines, an empty line, and a signature after a dash (—)")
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
		signed, err := l.notary.sign(empty)
		return Checkpoint{Note: signed, Root: empty.Hash.String()}, err
	}
	tree, err := l.notary.open(last.Note)
	if err != nil {
		return Checkpoint{}, broken(0, "the last checkpoint is not valid: %v", err)
	}
	return Checkpoint{Note: last.Note, Size: tree.N, Root: tree.Hash.String(), SignedAt: last.SignedAt.Time()}, nil
}
