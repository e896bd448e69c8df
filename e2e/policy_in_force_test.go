package e2e

import (
	"fmt"
	"html"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

const (
	freezeRule = "  - {name: freeze, tools: [refund_order], decision: deny}\n"
	heldBack   = "an earlier policy"
)

// frozen reports whether the policy with freezeRule is in force, going by what a small refund meets on a server.
func (r *rig) frozen(on *throwaway.Server) bool {
	r.t.Helper()
	r.agent = client.New(on.URL, r.agentKey)
	action := r.propose(refund("refund_order", r.newOrder(), 20))
	if action.Status != api.StatusSucceeded {
		testenv.Equal(r.t, action.Code, api.CodePolicyViolation)
	}
	return action.Status == api.StatusDenied
}

// adminPages adds an admin, and returns a function that reads a page as them.
func (r *rig) adminPages() func(path string) string {
	r.t.Helper()
	form := url.Values{"email": {r.addPerson("admin", "--role", "admin")}, "password": {password}}
	admin := newFormUser(r.t).submit(r.server.URL+"/signin", form)
	return func(path string) string {
		_, page := admin.visit(r.server.URL+path, nil)
		testenv.Contains(r.t, page, "/signout")
		return html.UnescapeString(page)
	}
}

func TestAServerThatStartsBringsBackNoEarlierPolicy(t *testing.T) {
	t.Parallel()
	r := distributed(t).start()
	page, old := r.adminPages(), r.policyText()
	r.putFile("old.yaml", old)
	r.writePolicy(old + freezeRule)
	r.reloadPolicy("the policy is in force")

	stale := r.startServer("--config", "old.yaml")
	testenv.True(t, r.frozen(stale))
	r.paid()
	testenv.Contains(t, stale.Output(), heldBack)
	testenv.Contains(t, page("/admin"), heldBack, strings.TrimPrefix(stale.URL, "http://"))
	testenv.Contains(t, r.doctor(false), "FAULT servers The server on", heldBack)
	testenv.Contains(t, r.doctor(false, "--config", "old.yaml"), "old.yaml is valid, but is "+heldBack)

	r.signalAndAwait(stale.Process, syscall.SIGHUP, "the policy is in force")
	testenv.False(t, r.frozen(r.server))
	testenv.Lacks(t, page("/admin"), heldBack)
}

func TestARollingRestartPublishesANewPolicyAtOnceAndAnEarlierOneLast(t *testing.T) {
	t.Parallel()
	r := distributed(t).start()
	servers, old := []*throwaway.Server{r.server, r.startServer()}, r.policyText()
	restart := func(i int) *throwaway.Server {
		testenv.Must(t, servers[i].Stop())
		servers[i] = r.startServer()
		return servers[i]
	}
	r.writePolicy(old + freezeRule)
	testenv.True(t, r.frozen(restart(0)))
	testenv.True(t, r.frozen(restart(1)))

	r.writePolicy(old)
	testenv.True(t, r.frozen(restart(0)))
	testenv.False(t, r.frozen(restart(1)))
}

func TestALoneServerPublishesARevertedFileHoweverItEnded(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			r := embedded(t).start()
			old := r.policyText()
			r.writePolicy(old + freezeRule)
			r.reloadPolicy("the policy is in force")
			if signal == syscall.SIGKILL {
				r.server.Kill()
			} else {
				testenv.Must(t, r.server.Stop())
			}

			r.writePolicy(old)
			r.boot()
			testenv.False(t, r.frozen(r.server))
			testenv.Equal(t, strings.Contains(r.server.Output(), "waiting to see"), signal == syscall.SIGKILL)
		})
	}
}

func TestAFirstStartWithAFaultyPolicyExitsWithTheLineAndCause(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	good := r.policyText()
	r.writePolicy("version: 1\nrulez: []\n")
	for range 2 {
		r.serverRefuses(`twokey.yaml:2: unknown key "rulez"`)
	}
	testenv.Must(t, os.Mkdir(filepath.Join(r.Dir, "folder"), 0o700))
	r.serverRefuses("is a directory", "--config", "folder")
	r.writePolicy(good)
	testenv.False(t, r.frozen(r.start().server))
}

func TestARefusedReloadShowsOnTheAdminPages(t *testing.T) {
	bothDeployments(t, func(t *testing.T, r *rig) {
		page, good := r.adminPages(), r.policyText()
		r.writePolicy(good + "rulez: []\n")
		cause := fmt.Sprintf(`twokey.yaml:%d: unknown key "rulez"`, strings.Count(good, "\n")+1)
		r.reloadPolicy("the last good policy stays")
		for _, path := range []string{"/admin", "/admin/people", "/admin/agents", "/admin/policy"} {
			testenv.Contains(t, page(path), cause)
		}

		testenv.Must(t, r.server.Stop())
		r.boot()
		testenv.Contains(t, page("/admin"), cause)
		testenv.False(t, r.frozen(r.server))

		testenv.Must(t, os.Remove(filepath.Join(r.Dir, "twokey.yaml")))
		r.reloadPolicy("the last good policy stays")
		testenv.Contains(t, page("/admin"), "no such file")
		r.writePolicy(good)
		r.reloadPolicy("the policy is in force")
		testenv.Lacks(t, page("/admin"), "twokey.yaml")
	})
}
