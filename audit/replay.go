package audit

import (
	"fmt"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/twokey/twokey/models"
)

// replay rebuilds the tree from events and holds it against checkpoints. It needs
// only the public key, so a database and a bundle are verified by the same code.
type replay struct {
	keys verifiers
	tree *frontier
	// earlier is the auditor's own checkpoint. Without one it has size zero, which every log extends.
	earlier tlog.Tree
	// firstUnsigned is the first event past the last checkpoint that has been checked.
	firstUnsigned int64
	report        Report
}

func newReplay(keys verifiers, earlier []byte) (_ *replay, err error) {
	r := &replay{keys: keys, tree: newFrontier(0)}
	if earlier == nil {
		return r, nil
	}
	if r.earlier, err = keys.open(savedText(string(earlier)) + "\n"); err != nil {
		return nil, fmt.Errorf("the earlier checkpoint cannot be used: %w", err)
	}
	r.report.Earlier = r.earlier.N
	return r, nil
}

// add appends the next event, and returns the hashes that it completes. The leaf hash
// that was stored for it proves nothing, but names the event where a signature only names a range.
func (r *replay) add(event models.Event, stored tlog.Hash) ([]storedHash, error) {
	switch position := *event.Position; {
	case position > r.tree.size:
		return nil, broken(event.ID, "the event before it, at position %d, is missing", r.tree.size)
	case position < r.tree.size:
		return nil, broken(event.ID, "position %d is not its own", position)
	}
	added, err := r.tree.add(leaf(event))
	if err != nil {
		return nil, err
	}
	if added[0].hash != stored {
		return nil, broken(event.ID, "it is not the event that was sealed at position %d", *event.Position)
	}
	if r.firstUnsigned == 0 {
		r.firstUnsigned = event.ID
	}
	if r.tree.size != r.earlier.N {
		return added, nil
	}
	tree, err := r.tree.tree()
	if err == nil && tree != r.earlier {
		err = broken(0, "its first %d events are not the ones that the earlier checkpoint was signed for", tree.N)
	}
	return added, err
}

// signed checks a checkpoint of exactly the events so far.
func (r *replay) signed(checkpoint string) error {
	signed, err := r.keys.open(checkpoint)
	if err != nil {
		return broken(r.firstUnsigned, "the checkpoint that covers it is not valid: %v", err)
	}
	tree, err := r.tree.tree()
	if err != nil {
		return err
	}
	if tree != signed {
		return broken(r.firstUnsigned, "the events from here to position %d are not the ones that were signed", signed.N-1)
	}
	r.firstUnsigned, r.report.Sealed, r.report.Checkpoint = 0, tree.N, checkpoint
	return nil
}

// end checks that the events reached the size that the log's own last checkpoint promised, and the earlier one's.
func (r *replay) end(promised int64) error {
	switch size := r.tree.size; {
	case size < promised:
		return broken(0, "a checkpoint covers %d events, but the log ends after %d", promised, size)
	case size < r.earlier.N:
		return broken(0, "the earlier checkpoint covers %d events, but the log ends after %d", r.earlier.N, size)
	case r.report.Sealed != size:
		return broken(r.firstUnsigned, "it has a position that no checkpoint covers")
	}
	return nil
}

// readBody accepts a missing payload, since payloads exist to be erasable.
func readBody(event models.Event, payload *models.Payload) (b body, err error) {
	switch {
	case json.Unmarshal(event.Body, &b) != nil:
		return b, errChanged(event)
	case payload != nil && payloadDigest(payload) != b.Payload:
		return b, broken(event.ID, "its payload was changed")
	}
	return b, nil
}

func errChanged(event models.Event) error {
	return broken(event.ID, "it was changed, or was not written by Twokey")
}
