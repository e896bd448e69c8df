package replay

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http/httptest"
	"path/filepath"

	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/internal/throwaway"
)

// Setup says what to replay on.
type Setup struct {
	// Bin holds the built programs, and Policy is the policy file, whose profile `retail` is used.
	Bin, Policy string
	// Distributed starts PostgreSQL, Redis and two workers as well.
	Distributed bool
	// DuringReview, if set, can change the shop while a task's writes wait for their reviewers.
	DuringReview func(task string, store *shop.Shop)
}

// Run sets a deployment up with the operator's own commands, replays through its REST API, and verifies its audit log.
func Run(ctx context.Context, setup Setup, recording Recording) (_ *Report, err error) {
	stage, err := throwaway.NewStage(ctx, setup.Bin, setup.Distributed)
	if err != nil {
		return nil, err
	}
	d := &stage.Deployment
	token := rand.Text()
	store := shop.New(token, recording.Shop)
	shopServer := httptest.NewServer(store.Handler())
	defer shopServer.Close()
	defer func() { err = errors.Join(err, stage.Close()) }()

	d.Env = append(d.Env, "SHOP_URL="+shopServer.URL, "SHOP_TOKEN="+token)
	server, err := setup.start(ctx, d)
	if err != nil {
		return nil, err
	}
	players, err := addAccounts(ctx, d, server.URL)
	if err != nil {
		return nil, err
	}
	players.shop, players.duringReview = store, setup.DuringReview
	report, err := players.play(ctx, recording)
	if err == nil {
		err = d.Close()
	}
	if err != nil {
		return nil, err
	}
	report.Verification, err = d.Twokey(ctx, "", "audit", "verify")
	return report, err
}

func (s Setup) start(ctx context.Context, d *throwaway.Deployment) (*throwaway.Server, error) {
	policy, err := filepath.Abs(s.Policy)
	if err != nil {
		return nil, err
	}
	d.Env = append(d.Env, "TWOKEY_CONFIG="+policy)
	if problems, err := d.Twokey(ctx, "", "policy", "check"); err != nil {
		return nil, errors.Join(err, errors.New(problems))
	}
	if s.Distributed {
		for range 2 {
			if _, err := d.StartWorker(ctx); err != nil {
				return nil, err
			}
		}
	}
	return d.StartServer(ctx)
}

func addAccounts(ctx context.Context, d *throwaway.Deployment, url string) (players cast, err error) {
	for _, group := range []string{"support", "finance"} {
		token, err := d.AddReviewer(ctx, group+"@example.com", group)
		if err != nil {
			return players, err
		}
		players.reviewers = append(players.reviewers, client.New(url, token))
	}
	key, err := d.AddAgent(ctx, "retail-bot", "retail")
	players.agent = client.New(url, key)
	return players, err
}
