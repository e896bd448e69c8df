package e2e

import (
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

func TestResumeListsABackupsCredentialsBeforeTheyWorkAgain(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.Env = append(r.Env, "TWOKEY_SECRET="+testenv.Secret)
	r.agentKey = r.twokey("agent", "add", "support-bot", "--profile", "support")
	leakedKey := r.twokey("agent", "add", "leaky-bot", "--profile", "support")
	ana, leaver, careless := r.addReviewer("ana", "finance"), r.addReviewer("leaver", "support"), r.addReviewer("careless", "support")
	leakedToken, token := r.twokey("user", "token", ana), r.twokey("user", "token", ana)
	r.twokey("backup", "copy.db")
	r.Env = append(r.Env, "TWOKEY_DATA_DIR=restored")
	r.twokey("restore", "copy.db")
	r.boot()
	admitted := func() (names []string) {
		for _, credential := range [][2]string{{"key", r.agentKey}, {"leaked key", leakedKey}, {"token", token}, {"leaked token", leakedToken}} {
			if r.statusOf(credential[1], "/v1/actions") != http.StatusUnauthorized {
				names = append(names, credential[0])
			}
		}
		for _, email := range []string{ana, leaver, careless} {
			form := url.Values{"email": {email}, "password": {password}}
			if status, _ := newFormUser(t).visit(r.server.URL+"/signin", form); status != http.StatusUnauthorized {
				names = append(names, email)
			}
		}
		return names
	}

	listed := r.runProgram("twokey", "resume")
	testenv.Equal(t, listed.code, 1)
	testenv.Contains(t, listed.stderr, "nothing was resumed", "--yes")
	testenv.Contains(t, listed.stdout, "agent leaky-bot", "agent support-bot", leaver, ana+" (roles [reviewer], groups [finance]): password")
	testenv.Equal(t, admitted(), nil)
	testenv.Contains(t, r.doctor(false), "Run twokey resume")
	_, err := client.New(r.server.URL, leakedKey).Submit(t.Context(), refund("refund_order", r.newOrder(), 20), "")
	testenv.ErrorIs(t, err, api.ProblemUnauthenticated)

	oldest := regexp.MustCompile(`token (\w+), created`).FindStringSubmatch(listed.stdout)[1]
	r.runProgram("twokey", "user", "revoke-token", leaver, oldest).refuses(t, "has no token with that id")
	r.twokey("user", "revoke-token", ana, oldest)
	r.twokey("agent", "revoke", "leaky-bot")
	r.twokey("user", "disable", leaver)
	testenv.Contains(t, r.twokey("user", "reset", careless), "/invitations/")
	testenv.Lacks(t, r.twokey("resume", "--yes"), "leaky-bot", leaver, oldest)
	testenv.Equal(t, admitted(), []string{"key", "token", ana})
	r.paid()
	testenv.Equal(t, r.propose(refund("refund_order", r.newOrder(), 20)).Status, api.StatusSucceeded)
	r.runProgram("twokey", "resume").refuses(t, "no pause on everything")
	testenv.Contains(t, r.twokey("audit", "export"), "database.credentials_reinstated")
}

// statusOf gets a path with a key or a token.
func (r *rig) statusOf(credential, path string) int {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, r.server.URL+path, nil)
	testenv.Must(r.t, err)
	request.Header.Set("Authorization", "Bearer "+credential)
	answer, err := http.DefaultClient.Do(request)
	testenv.Must(r.t, err)
	testenv.Must(r.t, answer.Body.Close())
	return answer.StatusCode
}
