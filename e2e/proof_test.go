package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAnAuditorProvesADecisionOfflineAndAfterItIsErased(t *testing.T) {
	t.Parallel()
	browser, r := openChromium(t), embedded(t).start()
	const markup = `<img src=x id=injected>`
	submission := refund("refund_order", r.newOrder(), 500)
	submission.Reason = markup
	action, open := r.propose(submission), r.propose(refund("refund_order", r.newOrder(), 600))
	r.vote(r.tokenReviewer("support"), action, api.Approve)
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.twokey("audit", "checkpoint") // It seals, so every event has its position.

	p, evidence := browser.signIn(r.server.URL, r.addPerson("auditor", "--role", "auditor")), r.server.URL+"/actions/"+action.ID+"/evidence"
	p.click(`nav a[href="/proof"]`)
	key := r.twokey("audit", "key")
	p.sees("#public-key", key)
	// The downloads have the names that the page's command gives, though the log has grown since.
	named := regexp.MustCompile(`--key (\S+)[\s\\]+--checkpoint (\S+)`).FindStringSubmatch(evaluate[string](p, "document.body.innerText"))
	r.addPerson("later", "--role", "auditor")
	r.twokey("audit", "checkpoint")
	testenv.Equal(t, p.download("#public-key a", named[1]), key+"\n")
	kept := p.download("#checkpoint a", named[2])
	p.open(evidence)
	for _, text := range []string{"support@example.com approved", "Groups at the time: support", "Unchanged, and sent to the tool", action.ReviewDigest} {
		p.sees("#revision-1", text)
	}
	p.sees("main", markup)
	testenv.False(t, p.has("#injected, #evidence-fault"))
	testenv.Lacks(t, evaluate[string](p, "document.body.innerText"), "not yet sealed")

	// The auditor's machine has the program, three files, and no deployment.
	desk := embedded(t)
	write := func(name, text string) {
		testenv.Must(t, os.WriteFile(filepath.Join(desk.Dir, name), []byte(text), 0o600))
	}
	exported := r.runProgram("twokey", "audit", "export")
	testenv.Equal(t, exported.stderr, "")
	write("kept.txt", kept)
	write("bundle.jsonl", exported.stdout)
	write("changed.jsonl", strings.Replace(exported.stdout, "50000", "5000", 1))
	desk.runProgram("twokey", "audit", "verify", "bundle.jsonl", "--key", key, "--checkpoint", "kept.txt").
		prints(t, 0, `The bundle verifies: \d+ sealed events\.\nIt extends the earlier checkpoint(?s:.*)`)
	desk.runProgram("twokey", "audit", "verify", "changed.jsonl", "--key", key).refuses(t, "broken at event")
	desk.runProgram("twokey", "audit", "verify", "bundle.jsonl", "--key", "twokey.pub").refuses(t, "no such file")
	desk.runProgram("twokey", "audit", "verify", "bundle.jsonl").refuses(t, "needs --key")
	testenv.Equal(t, namesIn(t, desk.Dir), []string{"bundle.jsonl", "changed.jsonl", "kept.txt", "twokey.yaml"})

	r.runProgram("twokey", "erase").refuses(t, "--before")
	r.runProgram("twokey", "erase", "--before", "yesterday").refuses(t, "must be a date")
	r.runProgram("twokey", "erase", open.ID).refuses(t, "this one is pending")
	r.runProgram("server", "--retention", "6m", "--listen", "127.0.0.1:0").refuses(t, "TWOKEY_RETENTION")
	r.runProgram("twokey", "erase", "--before", "2001-01-01").prints(t, 0, `Actions erased: 0\.\n`)
	r.runProgram("twokey", "erase", action.ID).prints(t, 0, `Erased act_\w+\.\n`)
	p.open(evidence)
	p.sees("main", "Erased on")
	p.sees("#revision-1", "support@example.com approved")
	testenv.Lacks(t, evaluate[string](p, "document.body.innerText"), markup, "card_1", "Do not trust")
	r.runProgram("twokey", "audit", "verify", "--checkpoint", filepath.Join(desk.Dir, "kept.txt")).
		prints(t, 0, `The audit log verifies: (?s:.*)It extends the earlier checkpoint(?s:.*)`)
	testenv.Equal(t, r.current(open.ID).Arguments, open.Arguments)
}

func TestTheRetentionSettingErasesFinishedActions(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	r.Env = append(r.Env, "TWOKEY_RETENTION=1s")
	action := r.start().propose(refund("refund_order", r.newOrder(), 20))
	erased := r.await(action.ID, func(a *api.Action) bool { return string(a.Arguments) == "{}" })
	testenv.Equal(t, erased.Status, api.StatusSucceeded)
	r.twokey("audit", "verify")
}
