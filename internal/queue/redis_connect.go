package queue

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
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
