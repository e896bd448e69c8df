package app

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/internal/auth"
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
	checkup := d.checkDatabase(ctx)
	d.checkRedis(ctx)
	d.checkPolicy(ctx, checkup)
	if checkup == nil {
		for _, subject := range []string{"workers", "secrets", "sandbox", "readiness"} {
			d.report(Finding{Skipped, subject, "This needs the database.", ""})
		}
		return
	}
	d.checkWorkers(ctx, checkup)
	d.reportGaps("readiness", checkup.Others, "Active reviewers can meet every rule, and every agent has a profile.")
}

var errNotSetUp = errors.New("not set up")

// checkDatabase returns what the database knows of the deployment, or nil.
func (d doctor) checkDatabase(ctx context.Context) *approvals.Checkup {
	name, remedy := DatabaseFile(d.DataDir), "Run this as the server's user, with its TWOKEY_DATA_DIR and TWOKEY_SECRET."
	if d.DatabaseURL != "" {
		name, remedy = "PostgreSQL", "See that PostgreSQL is running, and that TWOKEY_DATABASE_URL and TWOKEY_SECRET are the server's."
	}
	checkup, err := within(ctx, d.examine)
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
		return &checkup
	}
	return nil
}

func (d doctor) examine(ctx context.Context) (approvals.Checkup, error) {
	if err := d.requireSetUp(ctx); err != nil {
		return approvals.Checkup{}, err
	}
	// A fault in any other setting must not hide the state of the database.
	core, err := Open(ctx, Settings{DataDir: d.DataDir, DatabaseURL: d.DatabaseURL, Secret: d.Secret}, slog.New(slog.DiscardHandler))
	if err != nil {
		return approvals.Checkup{}, err
	}
	checkup, err := core.Actions.Checkup(ctx, auth.Operator())
	return checkup, errors.Join(err, core.Close())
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

func (d doctor) checkRedis(ctx context.Context) {
	if d.RedisURL == "" {
		d.report(Finding{Healthy, "redis", "None is set, so the worker runs inside the server.", ""})
		return
	}
	err := errPasswordCutShort
	if !cutShort(d.RedisURL) {
		_, err = within(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, d.redis().Ping(ctx) })
	}
	if err != nil {
		d.report(Finding{
			Fault, "redis", "Redis cannot be used: " + err.Error(),
			"See that Redis is running, and check TWOKEY_REDIS_URL. TLS takes rediss://, and a private authority TWOKEY_REDIS_CA.",
		})
		return
	}
	d.report(Finding{Healthy, "redis", "Redis answers.", ""})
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
