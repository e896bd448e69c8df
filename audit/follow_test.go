package audit_test

import (
	"errors"
	"fmt"
	"testing"

	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

type follower struct {
	fixture
	place audit.Place
	ids   []int64
}

// catchUp reads until a page is empty.
func (r *follower) catchUp() error {
	for {
		var events []api.Event
		err := r.db.Snapshot(r.t.Context(), func(view *gorm.DB) (err error) {
			events, r.place, err = r.Follow(view, r.place, 7, false)
			return err
		})
		if len(events) == 0 {
			return err
		}
		for _, event := range events {
			r.ids = append(r.ids, event.ID)
		}
	}
}

// cutTo leaves the log as a backup of that size had it.
func (f fixture) cutTo(size int64) {
	f.tamper(fmt.Sprintf("DELETE FROM payloads WHERE event_id IN (SELECT id FROM events WHERE position >= %d)", size),
		fmt.Sprintf("DELETE FROM events WHERE position >= %d", size), fmt.Sprintf("DELETE FROM checkpoints WHERE size > %d", size),
		fmt.Sprintf("DELETE FROM tree_hashes WHERE stored_index >= %d", tlog.StoredHashCount(size)))
}

func isChanged(t *testing.T, err error, cause string) {
	t.Helper()
	if _, ok := errors.AsType[*audit.ChangedError](err); !ok {
		t.Fatalf("got %v, want a changed log", err)
	}
	testenv.Contains(t, err.Error(), cause)
}

func TestAFollowerGetsEveryEventOnceAmongWritersAndASlowTransaction(t *testing.T) {
	const writers, rounds = 4, 15
	for name, database := range map[string]func(testing.TB) *models.DB{"sqlite": dbtest.SQLite, "postgres": dbtest.Postgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := open(t, database(t), testenv.Secret)
			reader := &follower{fixture: f}
			readUntil := func(count int) {
				testenv.Eventually(t, "the follower has the events", func() bool {
					testenv.Must(t, reader.catchUp())
					return len(reader.ids) >= count
				})
			}
			var others errgroup.Group
			testenv.Must(t, f.db.Write(t.Context(), func(slow *models.Tx) error {
				testenv.Must(t, f.Append(slow, entry(0)))
				if name == "postgres" { // This also sends the queued event, which so gets the lowest id.
					testenv.Must(t, slow.Exec("SET LOCAL idle_in_transaction_session_timeout = 0").Error)
				}
				for range writers {
					others.Go(func() (err error) {
						for i := 0; i < rounds && err == nil; i++ {
							err = errors.Join(f.write(2), f.Seal(t.Context()))
						}
						return err
					})
				}
				if name == "postgres" { // In SQLite the others wait for this transaction.
					readUntil(writers * rounds)
				}
				return reader.catchUp()
			}))
			f.grow(0)
			readUntil(2*writers*rounds + 1)
			testenv.Must(t, errors.Join(others.Wait(), reader.catchUp()))

			var want []int64
			for _, event := range rows[models.Event](f, "position") {
				want = append(want, event.ID)
			}
			testenv.Equal(t, reader.ids, want)
			testenv.Equal(t, reader.ids[0] != 1, name == "postgres")
		})
	}
}

func TestAFollowerIsToldOfALogThatWasRestoredOrCut(t *testing.T) {
	each(t, func(t *testing.T, f fixture) {
		early, late := &follower{fixture: f}, &follower{fixture: f}
		f.grow(4)
		testenv.Must(t, early.catchUp())
		f.grow(4)
		testenv.Must(t, late.catchUp())

		f.cutTo(4)
		isChanged(t, late.catchUp(), "8 events were read before, but the log now ends after 4")
		f.grow(4)
		isChanged(t, late.catchUp(), "the first 8 events are not the ones")
		f.grow(3)
		isChanged(t, late.catchUp(), "the first 8 events are not the ones")

		dbtest.Exec(t, f.db, "DELETE FROM events WHERE position > 8")
		isChanged(t, early.catchUp(), "the event at position 9 is missing")
		testenv.Equal(t, len(early.ids), 9)
		dbtest.Exec(t, f.db, "DELETE FROM events WHERE position = 2")
		isChanged(t, (&follower{fixture: f}).catchUp(), "the event at position 2 is missing")
	})
}
