package audit_test

import (
	"fmt"
	"testing"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestConcurrentWritersAndSealersLeaveALogThatVerifies(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		const backlog, writers, rounds, perRound = 1100, 6, 10, 3
		testenv.Must(t, f.write(backlog))
		var group errgroup.Group
		repeat := func(step func() error) {
			group.Go(func() (err error) {
				for round := 0; round < rounds && err == nil; round++ {
					err = step()
				}
				return err
			})
		}
		for range writers {
			repeat(func() error { return f.write(perRound) })
		}
		for range 3 {
			sealer := open(t, f.db, testenv.Secret)
			repeat(func() error { return sealer.Seal(t.Context()) })
		}
		repeat(func() error {
			_, err := f.Verify(t.Context(), audit.Checks{})
			return err
		})
		testenv.Must(t, group.Wait())
		f.grow(0)
		f.verifies(backlog+writers*rounds*perRound, 0)
	})
}

func TestOneCallSealsMoreThanABatch(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		testenv.Must(t, f.write(501))
		f.verifies(0, 501)
		f.grow(0, 0)
		f.verifies(501, 0)
		testenv.Equal(t, len(rows[models.Checkpoint](f, "size")), 2)
	})
}

func TestEventThatCommitsOutOfOrderIsSealed(t *testing.T) {
	t.Parallel()
	f := open(t, dbtest.Postgres(t), testenv.Secret)
	testenv.Must(t, f.db.Write(t.Context(), func(slow *models.Tx) error {
		testenv.Must(t, f.Append(slow, entry(0)))
		// This also sends the queued event, which so gets the lower id.
		testenv.Must(t, slow.Exec("SET LOCAL idle_in_transaction_session_timeout = 0").Error)
		f.grow(1)
		f.verifies(1, 0)
		return nil
	}))
	f.verifies(1, 1)
	f.grow(0)
	f.verifies(2, 0)
	events := rows[models.Event](f, "position")
	testenv.Equal(t, []int64{events[0].ID, events[1].ID}, []int64{2, 1})
}

// rootOf is RFC 6962's definition, which shares no state with the sealer.
func rootOf(events []models.Event) tlog.Hash {
	if len(events) == 1 {
		return tlog.RecordHash(fmt.Appendf(nil, "%d\n%s", events[0].ID, events[0].Body))
	}
	split := 1
	for split*2 < len(events) {
		split *= 2
	}
	return tlog.NodeHash(rootOf(events[:split]), rootOf(events[split:]))
}

func TestEveryCheckpointOpensUnderThePublicKeyAndHoldsTheTrueRoot(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		counts := []int{1, 1, 1, 1, 1, 2, 1, 7, 1, 1, 20}
		f.grow(counts...)
		verifier, err := note.NewVerifier(f.PublicKey())
		testenv.Must(t, err)
		events, checkpoints := rows[models.Event](f, "position"), rows[models.Checkpoint](f, "size")
		size := 0
		for i, count := range counts {
			size += count
			opened, err := note.Open([]byte(checkpoints[i].Note), note.VerifierList(verifier))
			testenv.Must(t, err)
			testenv.Equal(t, opened.Text, fmt.Sprintf("twokey/test\n%d\n%s\n", size, rootOf(events[:size])))
		}
		testenv.Equal(t, f.verifies(int64(size), 0).Checkpoint, checkpoints[len(counts)-1].Note)
	})
}

func TestKeyFollowsFromTheSecret(t *testing.T) {
	t.Parallel()
	key := open(t, nil, testenv.Secret).PublicKey()
	testenv.Equal(t, open(t, nil, testenv.Secret).PublicKey(), key)
	testenv.Lacks(t, open(t, nil, testenv.Secret+"!").PublicKey(), key)
}

func TestSealerRefusesToExtendARewrittenTree(t *testing.T) {
	t.Parallel()
	for name, statement := range map[string]string{
		"changed hash":      "UPDATE tree_hashes SET hash = (SELECT hash FROM tree_hashes WHERE stored_index = 0) WHERE stored_index = 6",
		"missing hash":      "DELETE FROM tree_hashes WHERE stored_index = 6",
		"forged checkpoint": "UPDATE checkpoints SET note = replace(note, 'twokey/test', 'twokey/evil')",
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, f fixture) {
				f.grow(4)
				f.tamper(statement)
				testenv.Must(t, f.write(1))
				testenv.Contains(t, fmt.Sprint(f.Seal(t.Context())), "cannot be extended")
				testenv.Equal(t, len(rows[models.Checkpoint](f, "size")), 1)
				_, err := f.Verify(t.Context(), audit.Checks{})
				testenv.Contains(t, fmt.Sprint(err), "the audit log is broken")
			})
		})
	}
}

func TestSealerNeverSignsAForgedEvent(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		f.grow(1)
		testenv.Must(t, open(t, f.db, testenv.Secret+" guessed wrong").write(1))
		f.grow(0, 1)
		var positions []*int64
		for _, event := range rows[models.Event](f, "id") {
			positions = append(positions, event.Position)
		}
		testenv.Equal(t, positions, []*int64{new(int64(0)), nil, new(int64(1))})
		f.brokenAt(2, "not written by Twokey")
	})
}
