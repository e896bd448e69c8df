package queue

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// Failures are reported through Ping and the senders, once for each outage.
var silenceRedis = sync.OnceFunc(logging.Disable)

// Redis says how to reach a Redis server.
type Redis struct {
	// URL starts with redis://, or with rediss:// for TLS.
	URL string
	// CAFile holds the authorities to trust in place of the system's, or is empty.
	CAFile string
}

// Ping reports whether the server answers, over a connection of its own.
func (r Redis) Ping(ctx context.Context) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	return errors.Join(client.Ping(ctx).Err(), client.Close())
}

// Probe reports whether the server would carry the jobs and wake-ups of the queue with that name.
func (r Redis) Probe(ctx context.Context, name string) error {
	client, err := r.client()
	if err != nil {
		return err
	}
	return errors.Join(probe(ctx, client, name), client.Close())
}

// client returns the one client that jobs and wake-ups share, so that both get the same TLS.
func (r Redis) client() (*redis.Client, error) {
	options, err := redis.ParseURL(r.URL)
	if err != nil {
		// The parser's message can quote the URL, password and all.
		return nil, errors.New("the Redis URL is not valid; it should look like redis://:password@host:6379/0")
	}
	if r.CAFile != "" {
		if options.TLSConfig == nil {
			return nil, errors.New("a CA file needs a Redis URL that starts with rediss://, or nothing would be encrypted")
		}
		authorities, err := os.ReadFile(r.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the CA file for Redis: %w", err)
		}
		options.TLSConfig.RootCAs = x509.NewCertPool()
		if !options.TLSConfig.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("the CA file for Redis, %s, holds no PEM certificate", r.CAFile)
		}
	}
	silenceRedis()
	options.DialTimeout, options.DialerRetries, options.MaxRetries = redisTimeout, 1, 1
	options.ContextTimeoutEnabled = true
	return redis.NewClient(options), nil
}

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
