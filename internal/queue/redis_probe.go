package queue

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Fault is why a Redis that answers carries no jobs. Its text is safe to show to anyone.
type Fault string

// The faults that a PING would miss.
const (
	ErrFull      Fault = "Redis is full"
	ErrReadOnly  Fault = "Redis is read-only"
	ErrForbidden Fault = "the ACL of Redis lacks Twokey's keys, channels or commands"
)

func (f Fault) Error() string { return string(f) }

// probeScript leaves a key that lapses by itself in the queue's part of the key space.
const probeScript = `redis.call("SET", KEYS[1], "", "PX", 1000) return 1`

// probe does in one round trip what delivery does: it runs a script that writes
// asynq's keys, names the queue in asynq's list, and publishes a wake-up, for no action.
func probe(ctx context.Context, client *redis.Client, name string) error {
	_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.SAdd(ctx, "asynq:queues", name)
		pipe.Eval(ctx, probeScript, []string{"asynq:{" + name + "}:probe"})
		pipe.Publish(ctx, name, "")
		return nil
	})
	return named(err)
}

// named adds its Fault to an error that has one.
func named(err error) error {
	if err == nil {
		return nil
	}
	// A refusal inside a script comes wrapped in other text, which differs between versions of Redis.
	for code, fault := range map[string]Fault{
		"OOM ": ErrFull, "READONLY ": ErrReadOnly, "MISCONF ": ErrReadOnly, "NOREPLICAS ": ErrReadOnly,
		"NOPERM ": ErrForbidden, "ACL failure": ErrForbidden, "user executing the script": ErrForbidden,
	} {
		if strings.Contains(err.Error(), code) {
			return fmt.Errorf("%w: %w", fault, err)
		}
	}
	return err
}
