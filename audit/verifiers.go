package audit

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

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
	keys := verifiers{{l.notary.verifier, math.MaxInt64}}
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
