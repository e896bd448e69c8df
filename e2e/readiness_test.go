package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

// awaitReadiness waits until /readyz has a status and a text.
func awaitReadiness(t *testing.T, server string, status int, text string) {
	t.Helper()
	testenv.Eventually(t, "/readyz says "+text, func() bool {
		got, body := newFormUser(t).visit(server+"/readyz", nil)
		return got == status && strings.Contains(body, text)
	})
}

func TestReadinessAndTheDoctorNameARedisThatTakesNoJobs(t *testing.T) {
	t.Parallel()
	r := distributed(t).start()
	options, err := redis.ParseURL(r.redis.URL)
	testenv.Must(t, err)
	admin := redis.NewClient(options)
	t.Cleanup(func() { testenv.Must(t, admin.Close()) })
	run := func(command string) {
		var words []any
		for word := range strings.FieldsSeq(command) {
			words = append(words, word)
		}
		testenv.Must(t, admin.Do(t.Context(), words...).Err())
	}
	// Its primary is a Redis of the test's own.
	primary := strings.Replace(strings.TrimPrefix(testenv.Redis(t).URL, "redis://"), ":", " ", 1)
	for _, fault := range []struct{ cause, cure, name string }{
		{"CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "Redis is full"},
		{"REPLICAOF " + primary, "REPLICAOF NO ONE", "Redis is read-only"},
		{"ACL SETUSER default resetkeys ~other:*", "ACL SETUSER default allkeys", "ACL"},
		{"ACL SETUSER default resetkeys ~asynq:{twokey-*", "ACL SETUSER default allkeys", "ACL"},
		{"ACL SETUSER default resetchannels", "ACL SETUSER default allchannels", "ACL"},
		{"ACL SETUSER default -@scripting", "ACL SETUSER default +@all", "ACL"},
	} {
		run(fault.cause)
		awaitReadiness(t, r.server.URL, http.StatusOK, fault.name)
		testenv.Contains(t, r.doctor(false), "FAULT redis", fault.name)
		run(fault.cure)
		awaitReadiness(t, r.server.URL, http.StatusOK, `"queue":"ok"}`)
	}

	// The patterns in the manual are enough.
	run("ACL SETUSER default resetkeys resetchannels ~asynq:* &twokey-* &asynq:* -@admin")
	testenv.Contains(t, r.doctor(false), "ok redis")
	testenv.False(t, r.frozen(r.server))
}

func TestReadinessAndTheDoctorNameAFullDisk(t *testing.T) {
	t.Parallel()
	testenv.Bubblewrap(t)
	r := embedded(t)
	address, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)

	// The disk is 16 MiB of memory that only this shell and its children see.
	shell := r.Command(t.Context(), "server")
	shell.Path, err = exec.LookPath("bwrap")
	testenv.Must(t, err)
	shell.Args = []string{
		"bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--die-with-parent",
		"--size", "16777216", "--tmpfs", r.Dir + "/twokey-data", "sh",
	}
	input, err := shell.StdinPipe()
	testenv.Must(t, err)
	output, err := shell.StdoutPipe()
	testenv.Must(t, err)
	testenv.Must(t, shell.Start())
	defer func() {
		testenv.Must(t, input.Close())
		testenv.Must(t, shell.Wait())
	}()
	printed := bufio.NewReader(output)
	run := func(command string) string {
		_, err := fmt.Fprintf(input, "%s; printf '\\0'\n", command)
		testenv.Must(t, err)
		text, err := printed.ReadString(0)
		testenv.Must(t, err)
		return strings.Join(strings.Fields(text), " ")
	}

	run(fmt.Sprintf("%s/server --listen %s > server.log 2>&1 & true", bin, address))
	testenv.Eventually(t, "the server is up", func() bool { return strings.Contains(run("cat server.log"), "is listening") })
	awaitReadiness(t, "http://"+address, http.StatusOK, `"database":"ok"`)
	testenv.Contains(t, run(bin+"/twokey doctor"), "ok disk")

	run("head -c 16777216 /dev/zero > twokey-data/filler")
	awaitReadiness(t, "http://"+address, http.StatusServiceUnavailable, "disk is full")
	testenv.Contains(t, run(bin+"/twokey doctor"), "FAULT disk", "is full")

	run("rm twokey-data/filler")
	awaitReadiness(t, "http://"+address, http.StatusOK, `"database":"ok"`)
}
