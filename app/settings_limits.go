package app

import (
	"fmt"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/approvals"
	"github.com/twokey/twokey/approvals/dispatch"
	"github.com/twokey/twokey/handlers/serve"
)

// highestLimit keeps a limit's arithmetic from overflowing.
const highestLimit = 1_000_000_000

// LimitSettings holds the limits that an operator can move. Zero is the default.
type LimitSettings struct {
	serve.Limits
	OpenActions, WorkerSlots int
}

func (s *LimitSettings) flags() []cli.Flag {
	limit := func(name string, fallback, least int, usage string, into *int) cli.Flag {
		return &cli.IntFlag{
			Name: name, Category: "Limits", Value: fallback, Usage: usage, Sources: variable(name), Destination: into,
			Validator: func(value int) error {
				if value < least || value > highestLimit {
					return fmt.Errorf("it must be from %d to %d", least, highestLimit)
				}
				return nil
			},
		}
	}
	usual := serve.DefaultLimits()
	return []cli.Flag{
		limit("max-open-actions", approvals.DefaultMaxOpen, 1, "the `number` of actions that one agent may have open", &s.OpenActions),
		limit("max-rate", usual.Rate, 1, "the `number` of requests of each kind that one caller may make in a second", &s.Rate),
		limit("max-waiters", usual.Waiters, 2, "the `number` of long polls and MCP calls that may wait; one caller gets half", &s.Waiters),
		limit("max-sockets", usual.Sockets, 1, "the `number` of live console pages", &s.Sockets),
		limit("max-bodies-mib", usual.BodyMiB, 2, "the `MiB` of large request bodies held at once; one caller gets half", &s.BodyMiB),
		limit("worker-slots", dispatch.DefaultSlots, 8, "the `number` of actions that a worker works on at once", &s.WorkerSlots),
	}
}
