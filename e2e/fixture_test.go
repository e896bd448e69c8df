package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

const (
	fixturesFolder   = "testdata/fixtures"
	fixtureRepeatKey = "the-pending-refund"
)

// fixture is what is kept beside a recorded database. Its credentials open nothing else.
type fixture struct {
	Policy                               string
	AgentKey, FinanceToken, AuditorToken string
	// Pending is a refund of $2,000 on the shop's first order, which lacks finance's approval. Unknown's answer was lost.
	Pending, Unknown string
	// Answers holds what the auditor was told, by path.
	Answers map[string]jsontext.Value
}

// mayDiffer names the fields of an answer that are worked out afresh, and the deadline that the test puts off.
var mayDiffer = []string{"message", "review_url", "url", "seconds", "expires_at", "active"}

func TestStoredDatabasesOpenWhole(t *testing.T) {
	t.Parallel()
	names := namesIn(t, fixturesFolder)
	testenv.Less(t, 0, len(names))
	for _, name := range names {
		for dialect, deploy := range map[string]func(*testing.T) *rig{"sqlite": embedded, "postgres": distributed} {
			t.Run(name+"/"+dialect, func(t *testing.T) {
				t.Parallel()
				path := filepath.Join(fixturesFolder, name, dialect)
				var kept fixture
				testenv.Must(t, json.Unmarshal(readCompressed(t, path+".json.gz"), &kept))
				r := deploy(t)
				r.Env = append(r.Env, "TWOKEY_SECRET="+testenv.Secret)
				r.writePolicy(kept.Policy)
				r.load(readCompressed(t, path+".data.gz"))
				testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
				db := r.openDatabase()
				requireSeated(t, db, kept.Pending)
				// The action stays pending however old its fixture is.
				dbtest.Exec(t, db, "UPDATE actions SET review_by = ? WHERE id = ?", models.InstantOf(time.Now().Add(time.Hour)), kept.Pending)
				testenv.Must(t, db.Close())
				r.server = r.startServer()
				for path, then := range kept.Answers {
					requireKept(t, path, then, r.answerTo(kept.AuditorToken, path))
				}
				r.carryOnFrom(kept)
			})
		}
	}
}

// carryOnFrom shows that the seals, digests, repeat keys and credentials of a fixture still count.
func (r *rig) carryOnFrom(kept fixture) {
	t, ctx := r.t, r.t.Context()
	if r.redis != nil {
		r.startWorker()
	}
	r.agent = client.New(r.server.URL, kept.AgentKey)
	repeated, err := r.agent.Submit(ctx, refund("refund_order", r.newOrder(), 2000), fixtureRepeatKey)
	testenv.Must(t, err)
	testenv.Equal(t, repeated.ID, kept.Pending)
	r.paid()
	r.vote(client.New(r.server.URL, kept.FinanceToken), repeated, api.Approve)
	testenv.Equal(t, r.finished(kept.Pending).Status, api.StatusSucceeded)

	resolved, err := client.New(r.server.URL, kept.AuditorToken).Resolve(ctx, kept.Unknown, api.Resolution{Outcome: api.StatusSucceeded, Comment: "The shop has it."})
	testenv.Must(t, err)
	testenv.Equal(t, resolved.Status, api.StatusSucceeded)
	r.paid(200000)
	testenv.Contains(t, r.twokey("audit", "verify"), "The audit log verifies")
}

// requireKept holds an answer to what it was. Objects may have gained fields.
func requireKept(t *testing.T, place string, then, now jsontext.Value) {
	t.Helper()
	switch then.Kind() {
	case jsontext.KindBeginObject:
		var before, after map[string]jsontext.Value
		testenv.Must(t, errors.Join(json.Unmarshal(then, &before), json.Unmarshal(now, &after)))
		for name := range before {
			if !slices.Contains(mayDiffer, name) {
				requireKept(t, place+"."+name, before[name], after[name])
			}
		}
	case jsontext.KindBeginArray:
		var before, after []jsontext.Value
		testenv.Must(t, errors.Join(json.Unmarshal(then, &before), json.Unmarshal(now, &after)))
		if len(after) != len(before) {
			t.Fatalf("%s had %d items, and has %d", place, len(before), len(after))
		}
		for i := range before {
			requireKept(t, fmt.Sprintf("%s[%d]", place, i), before[i], after[i])
		}
	default:
		if string(then) != string(now) {
			t.Errorf("%s was %s, and is %s", place, then, now)
		}
	}
}

func (r *rig) load(dump []byte) {
	if r.database == "" {
		r.putFile("twokey-data/twokey.db", string(dump))
		return
	}
	conn, err := pgx.Connect(r.t.Context(), r.database)
	testenv.Must(r.t, err)
	_, err = conn.Exec(r.t.Context(), string(dump))
	testenv.Must(r.t, errors.Join(err, conn.Close(r.t.Context())))
}

func (r *rig) openDatabase() *models.DB {
	open, location := models.OpenPostgres, r.database
	if r.database == "" {
		open, location = models.OpenSQLite, filepath.Join(r.Dir, "twokey-data", "twokey.db")
	}
	db, err := open(r.t.Context(), location)
	testenv.Must(r.t, err)
	return db
}

// requireSeated shows that the one approval of the pending refund holds a seat, even if it was cast before seats were stored.
func requireSeated(t *testing.T, db *models.DB, id string) {
	t.Helper()
	var votes []models.Vote
	testenv.Must(t, db.Read(t.Context()).Where("action_id = ?", id).Find(&votes).Error)
	testenv.Equal(t, len(votes), 1)
	testenv.Less(t, 0, len(votes[0].Seats))
}

func (r *rig) answerTo(token, path string) jsontext.Value {
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, r.server.URL+path, nil)
	testenv.Must(r.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	testenv.Must(r.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	testenv.Must(r.t, err)
	testenv.Equal(r.t, response.StatusCode, http.StatusOK)
	return answer
}
