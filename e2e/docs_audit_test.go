package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/notify/notifytest"
)

func TestTheDocsRecipeFeedsASIEMWhoseCheckpointVerifiesTheExports(t *testing.T) {
	t.Parallel()
	needProgram(t, "python3")
	r, hook := embedded(t), notifytest.NewReceiver(t)
	r.Env = append(r.Env, "HOOK_SECRET="+notifytest.WebhookSecret)
	r.writePolicy(r.policyText() + fmt.Sprintf(`notifications: {channels: {siem: {webhook: {url: %q, secret: "${HOOK_SECRET}"}}}, checkpoints: [{channel: siem}]}`, hook.URL))
	r.start()
	token := r.twokey("user", "token", r.addPerson("siem", "--role", "auditor"))
	blocks := readPage(t, "../docs/audit.md").blocks
	script := blocks[slices.IndexFunc(blocks, func(b docBlock) bool { return b.language == "python" })].code

	// The script is stopped and started again for the second refund.
	for day, since := range [][]string{nil, {"--since", "0.jsonl"}} {
		follower := exec.CommandContext(t.Context(), "python3", "-B", "-S", "-c", script)
		follower.Dir, follower.Stderr, follower.Env = r.Dir, os.Stderr, append(os.Environ(), "TWOKEY_URL="+r.server.URL, "AUDITOR_TOKEN="+token, "no_proxy=*")
		testenv.Must(t, follower.Start())
		r.finished(r.propose(refund("refund_order", r.newOrder(), 20)).ID)
		r.twokey(append([]string{"audit", "export", "--output", fmt.Sprint(day, ".jsonl")}, since...)...)
		size := strings.Split(r.twokey("audit", "checkpoint"), "\n")[1]
		testenv.Eventually(t, "the script has every event", func() bool {
			cursor, _ := os.ReadFile(filepath.Join(r.Dir, "twokey.cursor"))
			return strings.HasPrefix(string(cursor), size+"-")
		})
		testenv.Must(t, follower.Process.Kill())
		_ = follower.Wait() // It was killed.
		lines := slices.Collect(strings.Lines(textOf(t, filepath.Join(r.Dir, "twokey-audit.log"))))
		testenv.Equal(t, fmt.Sprint(len(lines)), size)
		for position, line := range lines {
			var event api.Event
			testenv.Must(t, json.Unmarshal([]byte(line), &event))
			testenv.Equal(t, *event.Position, int64(position))
		}
	}

	var posts []notifytest.Post
	testenv.Eventually(t, "a checkpoint arrives", func() bool { posts = hook.Take(); return len(posts) > 0 })
	r.put("webhook.json", posts[0].Body)
	key := r.twokey("audit", "key")
	verify := func(args ...string) ending {
		return r.runProgram("twokey", append([]string{"audit", "verify", "--key", key}, args...)...)
	}
	verify("1.jsonl", "0.jsonl", "--checkpoint", "webhook.json").prints(t, 0, `The 2 bundles verify, with no gap(?s:.*)It extends the earlier checkpoint(?s:.*)`)
	verify("1.jsonl", "--partial").prints(t, 0, `The bundle verifies(?s:.*)events are not here(?s:.*)`)
	verify("1.jsonl").refuses(t, "1.jsonl", "--partial")
	r.runProgram("twokey", "audit", "export", "--since", "twokey.yaml").refuses(t, "--since", "no bundle")
}
