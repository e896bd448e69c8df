package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/models"
)

// doctor returns the findings with their columns closed up, having checked the exit status and that each fault has a remedy.
func (r *rig) doctor(healthy bool, args ...string) string {
	r.t.Helper()
	output, err := r.Twokey(r.t.Context(), "", append([]string{"doctor"}, args...)...)
	if (err == nil) != healthy || !healthy && !strings.Contains(err.Error(), "exit status 1") {
		r.t.Fatalf("the doctor ended with %v:\n%s", err, output)
	}
	lines := "\n" + output
	testenv.Equal(r.t, strings.Count(lines, "To mend: "), strings.Count(lines, "\nFAULT")+strings.Count(lines, "\nwarning"))
	return strings.Join(strings.Fields(output), " ")
}

func TestTheDoctorLeadsToAWorkingDeployment(t *testing.T) {
	t.Parallel()
	r, pair := embedded(t), testenv.NewKeyPair(t, t.TempDir())
	database := testenv.PostgresURL(t)
	r.Env = append(r.Env, "TWOKEY_DATABASE_URL="+database, "TWOKEY_SECRET="+testenv.Secret, "TWOKEY_REDIS_URL="+testenv.RedisTLS(t, pair).URL)
	testenv.Contains(t, r.doctor(false), "There is no deployment in PostgreSQL", "FAULT redis", "certificate", "ok policy")
	setUp, err := models.PostgresIsSetUp(t.Context(), database)
	testenv.Must(t, err)
	testenv.False(t, setUp)

	r.Env = append(r.Env, "TWOKEY_REDIS_CA="+pair.CertFile)
	r.server = r.startServer()
	testenv.Contains(t, r.doctor(false), "ok database", "ok redis", "FAULT workers", "skipped secrets", "There is no active reviewer")
	testenv.Contains(t, r.doctor(false, "--secret", strings.Repeat("x", 32)), "the secret is not the one")

	r.addReviewer("support", "support")
	r.addReviewer("finance", "finance")
	r.startWorker()
	r.Env = append(r.Env, "SHOP_TOKEN=")
	lacking := r.startWorker()
	var findings string
	testenv.Eventually(t, "both workers have reported", func() bool {
		findings, _ = r.Twokey(t.Context(), "", "doctor")
		return strings.Contains(findings, "2 running")
	})
	testenv.Contains(t, findings, "lacks SHOP_TOKEN, which")
	testenv.Must(t, lacking.Stop())
	testenv.Contains(t, r.doctor(true), "valid, and in force", "1 running", "ok secrets", "ok sandbox", "ok readiness")
	r.addAgent()
	r.propose(refund("refund_order", r.newOrder(), 20))
	r.paid(2000)

	r.writePolicy("version: 1\n")
	testenv.Contains(t, r.doctor(false), "is not the policy in force", "SIGHUP")
	r.writePolicy("version: 1\nrulez: []\n")
	testenv.Contains(t, r.doctor(false, "--retention", "6m"), "TWOKEY_RETENTION", "twokey.yaml:2: unknown key", "ok database")
}

func TestTheDoctorNamesBadSettingsAndLeavesNoTrace(t *testing.T) {
	t.Parallel()
	r := embedded(t)
	testenv.Must(t, os.Remove(filepath.Join(r.Dir, "twokey.yaml")))
	closed, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	for args, cause := range map[string]string{
		"":                                 "There is no deployment in twokey-data",
		"--log-format xml":                 "TWOKEY_LOG_FORMAT must be",
		"--log-level loud":                 "TWOKEY_LOG_LEVEL must be",
		"--tls-cert cert.pem":              "set both",
		"--tls-cert a --tls-key b":         "no such file",
		"--tls-cert a --base-url http://a": "must start with https://",
		"--metrics-listen 9090":            "TWOKEY_METRICS_LISTEN must be a host and a port",
		"--metrics-listen 127.0.0.1:8080":  "an address of its own",
		"--trusted-proxies nginx":          "TWOKEY_TRUSTED_PROXIES must list",
		"--listen :8080":                   "unencrypted",
		fmt.Sprintf("--database-url postgres://u:hunter2@%s/db --redis-url redis://:hunter2@%[1]s", closed): "connection refused",
		fmt.Sprintf("--database-url postgres://u:hunter2%%zz@%s/db", closed):                                "the database URL is not valid",
		fmt.Sprintf("--database-url postgres://%s/hunter2@%[1]s/db", closed):                                "%2F",
	} {
		findings := r.doctor(false, strings.Fields(args)...)
		testenv.Contains(t, findings, cause, "twokey init", "skipped readiness")
		testenv.Lacks(t, findings, "hunter2")
	}
	left, err := os.ReadDir(r.Dir)
	testenv.Must(t, err)
	testenv.Equal(t, len(left), 0)
}
