package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/text/transform"

	"github.com/twokey/twokey/models"
)

// maxLine bounds the memory that a hostile bundle can take.
const maxLine = 256 << 20

// Piece is a file with one export, or with several that were joined in order.
type Piece struct {
	// Name starts the message of a fault in it, unless it is empty.
	Name string
	io.Reader
}

// VerifyPieces checks exports that continue each other, given in any order, a line at a time and with only the log's
// public key. They have no rows to check. A fault in the log, a gap or an overlap is a *BrokenError.
// Retired keys may follow the first, after white space. They count only for earlier checkpoints, and for exports that another follows.
func VerifyPieces(ctx context.Context, pieces []Piece, publicKeys string, checks Checks) (Report, error) {
	keys, err := parseVerifiers(savedText(publicKeys))
	if err != nil {
		return Report{}, err
	}
	r, err := newReplay(keys, checks.Earlier)
	if err != nil {
		return Report{}, err
	}
	c, files := &chain{replay: r, given: keys, partial: checks.Partial, progress: checks.Progress}, make([]*pieceFile, len(pieces))
	for i, piece := range pieces {
		files[i] = &pieceFile{name: piece.Name, lines: bufio.NewScanner(transform.NewReader(piece, asUTF8()))}
		if err := files[i].readHeader(keys); err != nil {
			return Report{}, files[i].named(err)
		}
		c.total = max(c.total, files[i].first.last.N)
	}
	slices.SortStableFunc(files, func(a, b *pieceFile) int {
		return cmp.Or(cmp.Compare(a.first.since.Size, b.first.since.Size), cmp.Compare(a.first.last.N, b.first.last.N))
	})
	for i, file := range files {
		if err := c.read(ctx, file); err != nil {
			return Report{}, file.named(err)
		}
		files[i] = nil // Its buffer may have grown.
	}
	// Only the present key vouches for what a retired one signed.
	if c.export == nil || c.export.key != 0 {
		return Report{}, errOtherKey
	}
	if err := r.reachedEarlier(); err != nil {
		return Report{}, err
	}
	return r.result(), nil
}

var errOtherKey = errors.New("the bundle is not signed with this key: it is forged, or the key is another log's")

// export is what a header promises.
type export struct {
	since bundleStart
	last  tlog.Tree
	// key is the index of the key that it is signed with.
	key int
}

func parseHeader(line []byte) (header bundleHeader, ok bool) {
	return header, json.Unmarshal(line, &header, json.RejectUnknownMembers(true)) == nil && header.Format == bundleFormat
}

func (h bundleHeader) open(keys verifiers) (*export, error) {
	for i, key := range keys {
		if last, err := openCheckpoint(key.key, h.Checkpoint); err == nil {
			return &export{since: h.Since, last: last, key: i}, nil
		}
	}
	return nil, errOtherKey
}

type pieceFile struct {
	name  string
	first *export
	lines *bufio.Scanner
	// number counts blank lines too.
	number int
}

// next passes over blank lines, which editors add and which say nothing.
func (f *pieceFile) next() bool {
	for f.lines.Scan() {
		f.number++
		if len(bytes.TrimSpace(f.lines.Bytes())) > 0 {
			return true
		}
	}
	return false
}

func (f *pieceFile) named(err error) error {
	if f.name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", f.name, err)
}

func (f *pieceFile) readHeader(keys verifiers) (err error) {
	f.lines.Buffer(nil, maxLine)
	if !f.next() && f.lines.Err() != nil {
		return fmt.Errorf("read the bundle: %w", f.lines.Err())
	}
	header, ok := parseHeader(f.lines.Bytes())
	if !ok {
		return fmt.Errorf("this is not a bundle: its first line is not a header of the format %s", bundleFormat)
	}
	f.first, err = header.open(keys)
	return err
}

// chain replays one export after another.
type chain struct {
	*replay
	given   verifiers
	partial bool
	// export is the one that is being read.
	export   *export
	progress Progress
	total    int64
}

func (c *chain) read(ctx context.Context, file *pieceFile) error {
	if err := c.begin(file.first); err != nil {
		return err
	}
	for file.next() {
		if err := errors.Join(ctx.Err(), c.readLine(file.number, file.lines.Bytes())); err != nil {
			return err
		}
		if c.tree.size%batchSize == 0 || c.tree.size == c.total {
			c.progress.Tell(eventsVerified, c.tree.size-c.report.From, c.total-c.report.From)
		}
	}
	if err := file.lines.Err(); err != nil {
		return fmt.Errorf("read the bundle: %w", err)
	}
	return c.finish()
}

func (c *chain) begin(next *export) error {
	start, ok := next.since.frontier()
	if !ok {
		return broken(0, "the bundle's first line does not say where it starts")
	}
	before := c.export
	c.export, c.keys, c.total = next, c.given[next.key:next.key+1], max(c.total, next.last.N)
	switch size := c.tree.size; {
	case before == nil && start.size > 0 && !c.partial:
		return fmt.Errorf("this export continues another, and none holds positions 0 to %d; add the earlier ones, or pass --partial to verify it without them", start.size-1)
	case before == nil:
		return c.startAt(start)
	case start.size > size:
		return broken(0, "there is a gap before this export: none holds positions %d to %d", size, start.size-1)
	case start.size < size:
		return broken(0, "there is an overlap: this export starts at position %d, but the one before it goes on to position %d", start.size, size-1)
	}
	if tree, err := start.tree(); err != nil || tree != before.last {
		return broken(0, "this export continues another history than the %d events before it", start.size)
	}
	return nil
}

// finish also proves the hashes that an export started from, since they lead to its signed root.
func (c *chain) finish() error {
	if err := c.end(c.export.last.N); err != nil {
		return err
	}
	if tree, err := c.tree.tree(); err != nil || tree != c.export.last {
		return broken(0, "the checkpoint in the bundle's first line is not that of its events")
	}
	return nil
}

func (c *chain) readLine(number int, text []byte) error {
	var line bundleLine
	// A member that is not checked must not ride along in a bundle that verifies.
	if json.Unmarshal(text, &line, json.RejectUnknownMembers(true)) != nil || (line.Event == nil) == (line.Checkpoint == "") {
		return c.readJoined(number, text)
	}
	e := line.Event
	if e == nil {
		return c.signed(line.Checkpoint)
	}
	event := models.Event{ID: e.ID, Position: &e.Position, Body: []byte(e.Body)}
	stored, _ := tlog.ParseHash(e.Hash) // What is no hash matches no event.
	if _, err := c.add(event, stored); err != nil || e.Payload == nil {
		return err
	}
	_, err := readBody(event, &models.Payload{Salt: e.Payload.Salt, Body: []byte(e.Payload.Body)})
	return err
}

// readJoined takes the header of a further export in the same file.
func (c *chain) readJoined(number int, text []byte) error {
	header, ok := parseHeader(text)
	if !ok {
		return broken(0, "line %d of the bundle, after %d events, is neither an event nor a checkpoint", number, c.tree.size)
	}
	if err := c.finish(); err != nil {
		return err
	}
	next, err := header.open(c.given)
	if err == nil {
		err = c.begin(next)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", number, err)
	}
	return nil
}
