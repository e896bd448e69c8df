package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/twokey/twokey/approvals/admin"
	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/models"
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
	d.checkPolicy(ctx, found)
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
	queueName string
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
	return &examination{readiness, published, core.store.queueName()}, errors.Join(err, publishedErr, core.Close())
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
