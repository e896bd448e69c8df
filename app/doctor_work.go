package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/executor/sandbox"
	"github.com/twokey/twokey/policy"
)

// checkPolicy loads the file, and holds it against the policy in force if checkup is not nil.
func (d doctor) checkPolicy(ctx context.Context, checkup *health.Checkup) {
	const reload = "send the server SIGHUP, or restart it."
	inForce := checkup != nil && checkup.Policy.Version != ""
	loaded, err := within(ctx, func(context.Context) (*policy.Policy, error) {
		source, err := os.ReadFile(d.Config)
		if err != nil {
			return nil, err
		}
		return policy.Load(source)
	})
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
	case checkup == nil:
		d.report(Finding{Healthy, "policy", d.Config + " is valid. Only the database can say whether it is in force.", ""})
	case loaded.Version == checkup.Policy.Version:
		d.report(Finding{Healthy, "policy", d.Config + " is valid, and in force.", ""})
	case inForce && slices.Contains(checkup.Published, loaded.Version):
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
func (d doctor) checkWorkers(ctx context.Context, checkup *health.Checkup) {
	running := len(checkup.Hosts) > 0
	if running {
		d.report(Finding{Healthy, "workers", fmt.Sprintf("%d running, on %s.", len(checkup.Hosts), strings.Join(checkup.Hosts, ", ")), ""})
		d.reportGaps("secrets", checkup.Secrets, "Every worker has every secret that the policy uses.")
	} else {
		remedy := "Start the server, which has the worker inside."
		if d.RedisURL != "" {
			remedy = "Start a worker with the server's TWOKEY_DATABASE_URL, TWOKEY_REDIS_URL and TWOKEY_SECRET."
		}
		d.report(Finding{Fault, "workers", "No worker is running, so nothing is authorized or run.", remedy})
		d.report(Finding{Skipped, "secrets", "Only a running worker can say which it lacks.", ""})
	}
	switch {
	case !checkup.Policy.RunsCommands():
		d.report(Finding{Healthy, "sandbox", "None is needed, since the policy in force runs no commands.", ""})
	case running:
		d.reportGaps("sandbox", checkup.Sandbox, "It works on every worker.")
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

func (d doctor) reportGaps(subject string, gaps []fleet.Problem, otherwise string) {
	for _, gap := range gaps {
		d.report(Finding{Fault, subject, gap.Cause, gap.Remedy})
	}
	if len(gaps) == 0 {
		d.report(Finding{Healthy, subject, otherwise, ""})
	}
}
