package throwaway

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
)

// Stage is a deployment in a folder of its own, with the services that it needs.
type Stage struct {
	Deployment
	// Postgres and Redis are nil in the embedded deployment.
	Postgres, Redis *Service
}

// NewStage prepares a deployment of the programs in bin, and starts none of them.
func NewStage(ctx context.Context, bin string, distributed bool) (_ *Stage, err error) {
	s := &Stage{Deployment: Deployment{Bin: bin}}
	if s.Dir, err = os.MkdirTemp("", "twokey-stage-"); err != nil || !distributed {
		return s, err
	}
	if s.Postgres, err = Postgres(ctx); err == nil {
		s.Redis, err = Redis(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Env = []string{"TWOKEY_DATABASE_URL=" + s.Postgres.URL, "TWOKEY_REDIS_URL=" + s.Redis.URL, "TWOKEY_SECRET=" + rand.Text() + rand.Text()}
	return s, nil
}

// Close stops the programs and then the services, and removes their files.
func (s *Stage) Close() error {
	err := s.Deployment.Close()
	for _, service := range []*Service{s.Redis, s.Postgres} {
		if service != nil {
			err = errors.Join(err, service.Close())
		}
	}
	return errors.Join(err, os.RemoveAll(s.Dir))
}

// AddReviewer adds a reviewer of one group, and returns their API token.
func (d *Deployment) AddReviewer(ctx context.Context, email, group string) (string, error) {
	if _, err := d.Twokey(ctx, "", "user", "add", email, "--role", "reviewer", "--group", group); err != nil {
		return "", err
	}
	return d.Twokey(ctx, "", "user", "token", email)
}

// AddAgent adds an agent, and returns its key.
func (d *Deployment) AddAgent(ctx context.Context, name, profile string) (string, error) {
	return d.Twokey(ctx, "", "agent", "add", name, "--profile", profile)
}
