package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// checkTimeout bounds each of the doctor's checks.
const checkTimeout = 10 * time.Second

// Grade is what the doctor makes of something.
type Grade string

// A warning keeps nothing from running. A check is skipped when it depends on one that failed.
const (
	Healthy Grade = "ok"
	Warning Grade = "warning"
	Fault   Grade = "FAULT"
	Skipped Grade = "skipped"
)

// Finding is one result of a check. Every warning and fault has a remedy.
type Finding struct {
	Grade                 Grade
	Subject, Text, Remedy string
}

type doctor struct {
	Settings
	report func(Finding)
}

// Diagnose checks a deployment, and reports each finding as it is made. It goes on after a fault, and sets nothing up.
func Diagnose(ctx context.Context, settings Settings, report func(Finding)) {
	d := doctor{settings, report}
	d.checkSettings(ctx)
	d.checkDisk(ctx)
	found := d.checkDatabase(ctx)
	d.checkRedis(ctx, found)
	d.checkServices(ctx, d.checkPolicy(ctx, found))
	d.checkMCPIssuer(ctx, found)
	d.checkSlack(ctx)
	if found == nil {
		for _, subject := range []string{"servers", "workers", "secrets", "sandbox", "readiness"} {
			d.report(Finding{Skipped, subject, "This needs the database.", ""})
		}
		return
	}
	d.reportProblems("servers", found.PolicyFiles, "None that is running has refused or held back its policy file.")
	d.checkWorkers(ctx, found.Workers, found.InForce)
	reported := slices.Concat(found.PolicyFiles, found.Workers.SecretProblems(found.InForce), found.Workers.SandboxProblems(found.InForce))
	others := slices.DeleteFunc(found.Problems, func(problem fleet.Problem) bool { return slices.Contains(reported, problem) })
	d.reportProblems("readiness", others, "Active reviewers can meet every rule, and every agent has a profile.")
}

var errNotSetUp = errors.New("not set up")

// checkDisk says nothing on a host that has no data folder.
func (d doctor) checkDisk(ctx context.Context) {
	full, err := within(ctx, func(context.Context) (bool, error) {
		_, err := os.Stat(d.DataDir)
		return models.DiskIsFull(d.DataDir), err
	})
	switch {
	case errors.Is(err, os.ErrNotExist):
	case err != nil:
		d.report(Finding{Fault, "disk", "The data folder cannot be examined: " + err.Error(), "Run this as the server's user, with its TWOKEY_DATA_DIR."})
	case full:
		d.report(Finding{Fault, "disk", "The disk of " + d.DataDir + " is full.", "Make room on it. Twokey carries on by itself."})
	default:
		d.report(Finding{Healthy, "disk", "The disk of " + d.DataDir + " has room.", ""})
	}
}

// examination is what the database knows of the deployment.
type examination struct {
	health.Readiness
	published []admin.Publication
	agents    []*models.Agent
	queueName string
	history   admin.History
	// rejection is the proposal in which the policy file was turned down, or nil.
	rejection *models.Action
}

// checkDatabase returns nil if the database cannot be used.
func (d doctor) checkDatabase(ctx context.Context) *examination {
	name, remedy := DatabaseFile(d.DataDir), "Run this as the server's user, with its TWOKEY_DATA_DIR and TWOKEY_SECRET."
	if d.DatabaseURL != "" {
		name, remedy = "PostgreSQL", "See that PostgreSQL is running, and that TWOKEY_DATABASE_URL and TWOKEY_SECRET are the server's."
	}
	found, err := within(ctx, d.examine)
	switch {
	case errors.Is(err, errNotSetUp):
		d.report(Finding{
			Fault, "database", "There is no deployment in " + name + ".",
			"Start the server, which sets one up, or point TWOKEY_DATA_DIR or TWOKEY_DATABASE_URL at yours.",
		})
	case err != nil:
		d.report(Finding{Fault, "database", fmt.Sprintf("%s cannot be used: %v", name, err), remedy})
	default:
		d.report(Finding{Healthy, "database", name + " answers, and the secret is the one that it was set up with.", ""})
		return found
	}
	return nil
}

func (d doctor) examine(ctx context.Context) (*examination, error) {
	if err := d.requireSetUp(ctx); err != nil {
		return nil, err
	}
	// A fault in any other setting must not hide the state of the database.
	core, err := Open(ctx, Settings{DataDir: d.DataDir, DatabaseURL: d.DatabaseURL, Secret: d.Secret}, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	readiness, err := core.Checks.Readiness(ctx, auth.Operator())
	published, publishedErr := core.Admin.Publications(ctx, auth.Operator())
	agents, agentsErr := core.Directory.Agents(ctx, auth.Operator())
	history, historyErr := core.Admin.History(core.DB.Read(ctx))
	found := &examination{readiness, published, agents, core.store.queueName(), history, nil}
	var rejectionErr error
	if file, fault := d.readPolicy(); fault == nil { // A fault has a finding of its own.
		found.rejection, rejectionErr = core.Admin.Rejection(core.DB.Read(ctx), file)
	}
	return found, errors.Join(err, publishedErr, agentsErr, historyErr, rejectionErr, core.Close())
}

func (d doctor) requireSetUp(ctx context.Context) error {
	if d.DatabaseURL == "" {
		_, err := os.Stat(DatabaseFile(d.DataDir))
		if errors.Is(err, os.ErrNotExist) {
			return errNotSetUp
		}
		return err
	}
	if cutShort(d.DatabaseURL) {
		return errPasswordCutShort
	}
	setUp, err := models.PostgresIsSetUp(ctx, d.DatabaseURL)
	if err == nil && !setUp {
		return errNotSetUp
	}
	return err
}

func (d doctor) checkRedis(ctx context.Context, found *examination) {
	if d.RedisURL == "" {
		d.report(Finding{Healthy, "redis", "None is set, so the worker runs inside the server.", ""})
		return
	}
	text, err := within(ctx, func(ctx context.Context) (string, error) {
		switch {
		case cutShort(d.RedisURL):
			return "", errPasswordCutShort
		case found == nil:
			return "Redis answers. Whether it takes Twokey's jobs cannot be tried without the database.", d.redis().Ping(ctx)
		}
		return "Redis takes Twokey's jobs.", d.redis().Probe(ctx, found.queueName)
	})
	if err == nil {
		d.report(Finding{Healthy, "redis", text, ""})
		return
	}
	fault, _ := errors.AsType[queue.Fault](err)
	d.report(Finding{Fault, "redis", "Redis cannot be used: " + err.Error(), cmp.Or(redisRemedies[fault],
		"See that Redis is running, and check TWOKEY_REDIS_URL. TLS takes rediss://, and a private authority TWOKEY_REDIS_CA.")})
}

var redisRemedies = map[queue.Fault]string{
	queue.ErrFull:      "Raise its maxmemory, or free some of it.",
	queue.ErrReadOnly:  "Point TWOKEY_REDIS_URL at the primary. If this is the primary, its log says why it takes no writes.",
	queue.ErrForbidden: "Give Twokey's user ~asynq:* &asynq:* &twokey-* +@all -@admin.",
}

// within gives up on a check that takes too long, whether or not the check heeds its context.
func within[T any](ctx context.Context, check func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, fmt.Errorf("no answer within %s", checkTimeout))
	defer cancel()
	var result, none T
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = check(ctx)
		ended <- err
	}()
	select {
	case err := <-ended:
		return result, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

func (d doctor) checkSettings(ctx context.Context) {
	origin, originErr := d.Origin()
	_, retentionErr := d.retention()
	_, signInErr := d.SignIn.options()
	_, oauthErr := d.MCPOAuth.issuer(origin)
	certificate, certificateErr := within(ctx, func(context.Context) (*certificate, error) { return d.certificate() })
	faults := []error{d.check(), originErr, retentionErr, signInErr, oauthErr, certificateErr, d.checkAddresses()}
	said := map[string]bool{}
	for _, err := range faults {
		if err != nil && !said[err.Error()] {
			said[err.Error()] = true
			d.report(Finding{Fault, "settings", err.Error(), "Change the variable or its flag. `twokey --help` lists them all."})
		}
	}
	if len(said) > 0 {
		return
	}
	d.report(Finding{Healthy, "settings", "People reach the server at " + origin + ".", ""})
	if certificate != nil {
		if leaf := certificate.current.Load().Leaf; time.Now().After(leaf.NotAfter) {
			d.report(Finding{Fault, "settings", "The certificate expired on " + leaf.NotAfter.Format(time.DateOnly) + ".", "Renew it, and send the server SIGHUP."})
		}
	}
	if host, _, _ := net.SplitHostPort(d.Listen); strings.HasPrefix(origin, "http:") && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		d.report(Finding{
			Warning, "settings", "The server listens beyond loopback, and passwords and keys reach it unencrypted.",
			"Set TWOKEY_TLS_CERT and TWOKEY_TLS_KEY, or put it behind a proxy and set TWOKEY_BASE_URL to its https:// address.",
		})
	}
}

// checkAddresses finds what a server or a worker would refuse only as it starts.
func (s Settings) checkAddresses() error {
	for name, address := range map[string]string{"LISTEN": s.Listen, "WORKER_LISTEN": s.WorkerListen, "METRICS_LISTEN": s.MetricsListen} {
		if _, _, err := net.SplitHostPort(address); err != nil && address != "" {
			return fmt.Errorf("TWOKEY_%s must be a host and a port, such as 127.0.0.1:8080, not %q", name, address)
		}
	}
	if s.MetricsListen == s.Listen && !strings.HasSuffix(s.Listen, ":0") {
		return errors.New("TWOKEY_METRICS_LISTEN must be an address of its own, and not that of TWOKEY_LISTEN")
	}
	for _, proxy := range s.TrustedProxies {
		if _, _, err := net.ParseCIDR(proxy); err != nil && net.ParseIP(proxy) == nil {
			return fmt.Errorf("TWOKEY_TRUSTED_PROXIES must list addresses or ranges, such as 10.0.0.0/8, not %q", proxy)
		}
	}
	return nil
}

// checkPolicy loads the file, and holds it against the policy in force if found is not nil.
// It returns the file's policy, or else the one in force, or nil.
func (d doctor) checkPolicy(ctx context.Context, found *examination) (known *policy.Policy) {
	if found != nil {
		known = found.InForce
	}
	const reload = "send the server SIGHUP, or restart it."
	inForce := found != nil && found.InForce.Version != ""
	loaded, err := within(ctx, func(context.Context) (*policy.Policy, error) { return d.readPolicy() })
	reportLines := func(grade Grade, problems policy.Problems) {
		for _, problem := range problems {
			d.report(Finding{grade, "policy", fmt.Sprintf("%s:%d: %s", d.Config, problem.Line, problem.Cause), "Mend that line, then " + reload})
		}
	}
	if problems, ok := errors.AsType[policy.Problems](err); ok {
		reportLines(Fault, problems)
		return known
	}
	if err != nil {
		finding := Finding{Fault, "policy", "The file cannot be read: " + err.Error(), "Point TWOKEY_CONFIG at it, or write one with `twokey init`."}
		if inForce && d.RedisURL != "" {
			finding.Grade, finding.Remedy = Warning, "Only servers need it. On a server, point TWOKEY_CONFIG at it."
		}
		d.report(finding)
		return known
	}
	switch {
	case found == nil:
		d.report(Finding{Healthy, "policy", d.Config + " is valid. Only the database can say whether it is in force.", ""})
	case loaded.Version == found.InForce.Version:
		d.report(Finding{Healthy, "policy", d.Config + " is valid, and in force.", ""})
	case found.rejection != nil:
		d.report(Finding{
			Warning, "policy", d.Config + " is valid, but is not in force, since it was rejected in " + found.rejection.ID + ".",
			"Replace the file, have it approved with `twokey policy propose`, or overrule that with `twokey policy publish`.",
		})
	case inForce && d.policyNeedsApproval():
		d.report(Finding{
			Warning, "policy", d.Config + " is valid, but is not in force until it is approved.",
			"Decide its proposal in the inbox. If there is none, send the server SIGHUP, or run `twokey policy propose`.",
		})
	case inForce && found.history.OutranksFiles():
		d.report(Finding{
			Warning, "policy", d.Config + " is valid, but the policy in force came from a proposal or a command.",
			"Replace the file with that one, which the admin pages show. A changed file would be published over it.",
		})
	case inForce && slices.ContainsFunc(found.published, func(p admin.Publication) bool { return p.Version == loaded.Version }):
		d.report(Finding{
			Fault, "policy", d.Config + " is valid, but is an earlier policy than the one in force.",
			"Replace it with the one in force, which the admin pages show. To go back to it instead, send the server SIGHUP.",
		})
	default:
		d.report(Finding{Fault, "policy", d.Config + " is valid, but is not the policy in force.", "To put it in force, " + reload})
	}
	reportLines(Warning, loaded.Warnings)
	return loaded
}

// checkServices tries each service's credentials from here, with this process's environment and files.
func (d doctor) checkServices(ctx context.Context, known *policy.Policy) {
	if known == nil {
		return
	}
	tools := executor.New(executor.Config{Secret: os.LookupEnv, PolicyFolder: filepath.Dir(d.Config)})
	defer tools.Close()
	for _, entry := range known.Services() {
		name := entry.Service.Name
		if missing := tools.MissingSecrets(entry.Secrets); len(missing) > 0 {
			d.report(Finding{
				Warning, "services", fmt.Sprintf("%s was not tried, since this environment lacks %s.", name, strings.Join(missing, ", ")),
				"Run the doctor with a worker's environment and files.",
			})
			continue
		}
		said, err := within(ctx, func(ctx context.Context) (string, error) { return tools.TryService(ctx, entry) })
		switch {
		case errors.Is(err, executor.ErrUnproven):
			d.report(Finding{Warning, "services", fmt.Sprintf("%s: %v.", name, err), "Give it a check: a path that answers 200 only with them."})
		case err != nil:
			d.report(Finding{Fault, "services", fmt.Sprintf("%s cannot be used: %v.", name, err), "Check its entry under services, and its secrets and files."})
		default:
			d.report(Finding{Healthy, "services", fmt.Sprintf("%s was reached with its credentials, and %s.", name, said), ""})
		}
	}
}

// checkWorkers goes by what the workers say of themselves, since their hosts and environments are not ours.
func (d doctor) checkWorkers(ctx context.Context, workers fleet.Workers, inForce *policy.Policy) {
	var hosts []string
	for _, worker := range workers {
		hosts = append(hosts, worker.Host)
	}
	running := len(hosts) > 0
	if running {
		d.report(Finding{Healthy, "workers", fmt.Sprintf("%d running, on %s.", len(hosts), strings.Join(hosts, ", ")), ""})
		d.reportProblems("secrets", workers.SecretProblems(inForce), "Every worker has every secret that the policy uses.")
	} else {
		remedy := "Start the server, which has the worker inside."
		if d.RedisURL != "" {
			remedy = "Start a worker with the server's TWOKEY_DATABASE_URL, TWOKEY_REDIS_URL and TWOKEY_SECRET."
		}
		d.report(Finding{Fault, "workers", "No worker is running, so nothing is authorized or run.", remedy})
		d.report(Finding{Skipped, "secrets", "Only a running worker can say which it lacks.", ""})
	}
	switch {
	case !inForce.RunsCommands():
		d.report(Finding{Healthy, "sandbox", "None is needed, since the policy in force runs no commands.", ""})
	case running:
		d.reportProblems("sandbox", workers.SandboxProblems(inForce), "It works on every worker.")
	default:
		d.checkSandboxHere(ctx)
	}
}

func (d doctor) checkSandboxHere(ctx context.Context) {
	fault, err := within(ctx, func(ctx context.Context) (*sandbox.Fault, error) { return sandbox.Bubblewrap{}.SelfTest(ctx), nil })
	if err != nil {
		fault = &sandbox.Fault{Cause: err.Error(), Remedy: "Start a worker, which gives the test more time."}
	}
	if fault != nil {
		d.report(Finding{Fault, "sandbox", "It does not work on this machine: " + fault.Cause + ".", fault.Remedy})
		return
	}
	d.report(Finding{Healthy, "sandbox", "It works on this machine.", ""})
}

func (d doctor) reportProblems(subject string, problems []fleet.Problem, otherwise string) {
	for _, problem := range problems {
		d.report(Finding{Fault, subject, problem.Cause, problem.Remedy})
	}
	if len(problems) == 0 {
		d.report(Finding{Healthy, subject, otherwise, ""})
	}
}
