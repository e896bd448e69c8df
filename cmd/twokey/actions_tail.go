package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
)

const tailInterval = time.Second

// snapshot holds, by id, the newest actions and all that can still change.
type snapshot map[string]api.Action

// tailActions compares snapshots, since only auditors may read the log. It catches up after an outage,
// and does not see a status that came and went between two looks.
func tailActions(ctx context.Context, server *client.Client, command *cli.Command) error {
	before, err := look(ctx, server, nil)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "Watching for new actions and changes. Press Ctrl-C to stop.")
	server.RetryFor = 0 // The next look is the retry.
	for lost := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(tailInterval):
		}
		now, err := look(ctx, server, before)
		if isLasting(err) {
			return err
		}
		switch {
		case err != nil && !lost && ctx.Err() == nil:
			fmt.Fprintln(os.Stderr, "Lost the server, and still trying:", explainFailure(err))
		case err == nil && lost:
			fmt.Fprintln(os.Stderr, "The server is back.")
		}
		if lost = err != nil; lost {
			continue
		}
		if err := printChanges(command, before, now); err != nil {
			return err
		}
		before = now
	}
}

// isLasting reports whether the server refused a look for a cause that waiting does not mend.
func isLasting(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && problem.Code != "" && problem.Status < http.StatusInternalServerError && problem.Status != http.StatusTooManyRequests
}

// look takes the snapshot that follows before, which is nil for the first.
func look(ctx context.Context, server *client.Client, before snapshot) (snapshot, error) {
	now := snapshot{}
	keep := func(page []api.Action) bool {
		for _, action := range page {
			now[action.ID] = action
		}
		return len(page) > 0
	}
	// Whole pages are kept, since an action can be stored after one with a later id.
	err := eachPage(ctx, server, client.ListOptions{}, func(page []api.Action) bool {
		return keep(page) && before != nil && !slices.ContainsFunc(page, func(a api.Action) bool { return before[a.ID].ID != "" })
	})
	if err != nil {
		return nil, err
	}
	var changeable []string
	for _, status := range api.Statuses() {
		if canChange(status) {
			changeable = append(changeable, string(status))
		}
	}
	if err := eachPage(ctx, server, client.ListOptions{Status: api.Status(strings.Join(changeable, ","))}, keep); err != nil {
		return nil, err
	}
	for id, was := range before {
		if _, listed := now[id]; listed || !canChange(was.Status) {
			continue
		}
		if action, err := server.Get(ctx, id); err == nil {
			now[id] = *action
		} else if !errors.Is(err, api.ProblemNotFound) {
			return nil, err
		}
	}
	return now, nil
}

func canChange(status api.Status) bool { return !status.Done() || status == api.StatusUnknown }

func printChanges(command *cli.Command, before, now snapshot) (err error) {
	wanted := command.StringSlice("status")
	for _, id := range slices.Sorted(maps.Keys(now)) {
		action, was := now[id], before[id]
		switch {
		case statusText(action) == statusText(was) && action.Revision == was.Revision:
		case len(wanted) > 0 && !slices.Contains(wanted, string(action.Status)):
		case command.Bool("json"):
			err = printJSON(action)
		default:
			_, err = fmt.Printf("%s  %s\n", timeText(new(time.Now())), strings.Join(row(action), "  "))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
