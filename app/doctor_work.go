package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/policy"
)

// checkPolicy loads the file, and holds it against the policy in force if found is not nil.
func (d doctor) checkPolicy(ctx context.Context, found *examination) {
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
		return
	}
	if err != nil {
		finding := Finding{Fault, "policy", "The file cannot be read: " + err.Error(), "Point TWOKEY_CONFIG at it, or write one with `twokey init`."}
		if inForce && d.RedisURL != "" {
			finding.Grade, finding.Remedy = Warning, "Only servers need it. On a server, point TWOKEY_CONFIG at it."
		}
		d.report(finding)
		return
	}
	switch {
	case found == nil:
		d.report(Finding{Healthy, "policy", d.Config + " is valid. Only the database can say whether it is in force.", ""})
	case loaded.Version == found.InForce.Version:
		d.report(Finding{Healthy, "policy", d.Config + " is valid, and in force.", ""})
	case inForce && slices.ContainsFunc(found.published, func(p admin.Publication) bool { return p.Version == loaded.Version }):
		d.report(Finding{
			Fault, "policy", d.Config + " is valid, but is an earlier policy than the one in force.",
			"Replace it with the one in force, which the admin pages show. To go back to it instead, send the server SIGHUP.",
		})
	default:
		d.report(Finding{Fault, "policy", d.Config + " is valid, but is not the policy in force.", "To put it in force, " + reload})
	}
	reportLines(Warning, loaded.Warnings)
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
