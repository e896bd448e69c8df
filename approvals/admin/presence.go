package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm/clause"

	"github.com/twokey/twokey/approvals/fleet"
	"github.com/twokey/twokey/approvals/internal/periodic"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

const (
	// watchInterval is how often a server that starts looks for signs of life from the others.
	watchInterval = 250 * time.Millisecond
	// serverMemory is how long the row of a server that ended without withdrawing it is kept.
	serverMemory = 24 * time.Hour
)

// Presence is a server's row in the database. It tells servers that start that this one
// is running under the policy in force, and tells admins what is wrong with its files.
type Presence struct {
	service *Service
	log     *slog.Logger

	mu        sync.Mutex
	row       models.Server
	withdrawn bool
}

// NewPresence returns the presence of a server that has not yet reported.
func (s *Service) NewPresence(name string, log *slog.Logger) *Presence {
	return &Presence{service: s, log: log, row: models.Server{ID: rand.Text(), Name: models.Storable(name)}}
}

// PublishAtStart publishes the file of a server that starts, which may only be out of date.
// It holds an earlier policy back if another server is running under the one in force,
// and returns ErrFileUnchanged if an approved policy stays, or a RejectedError.
//
// The age of a row does not say whether its server runs: one that was just killed has a fresh row, and one that
// lost the database for a while has a stale one. So the rows are watched, and any change is a sign of life.
func (p *Presence) PublishAtStart(ctx context.Context, next *policy.Policy) (published, heldBack bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var watched []models.Server
	var since time.Time
	for {
		waiting := false
		err := p.service.store.DB.Write(ctx, func(tx *models.Tx) error {
			tx.Lock(store.PolicyLock)
			if err := p.service.requireNews(tx.DB, Reading{File: next}); err != nil {
				return err
			}
			holders, err := p.service.serversAgainst(tx, next)
			if err != nil {
				return err
			}
			if since.IsZero() {
				watched, since = holders, time.Now()
				if len(holders) > 0 {
					p.log.Info("the policy file has been in force before; waiting to see whether another server is running", "up_to", fleet.HeartbeatLife)
				}
			}
			heldBack = !slices.Equal(holders, watched) && !p.service.isInForce(tx, next)
			switch {
			case heldBack:
				p.row.HeldBack = next.Version
				return p.store(tx)
			case len(holders) > 0 && time.Since(since) < fleet.HeartbeatLife:
				waiting = true
				return nil
			case len(holders) > 0:
				if err := tx.Delete(&holders).Error; err != nil {
					return err
				}
			}
			if published, err = p.service.PublishIn(tx, next, byServer); err != nil {
				return err
			}
			return p.store(tx)
		})
		if err != nil || !waiting {
			return published, heldBack, err
		}
		if !periodic.Sleep(ctx, watchInterval) {
			return false, false, ctx.Err()
		}
	}
}

// serversAgainst returns the servers from under which next would take a later policy. One that was held back
// with the same file is not among them, so a rolling restart reverts the policy when it reaches the last server.
func (s *Service) serversAgainst(tx *models.Tx, next *policy.Policy) (servers []models.Server, err error) {
	now, err := tx.Now()
	if err != nil {
		return nil, err
	}
	if err := tx.Delete(&models.Server{}, "seen_at <= ?", now.Add(-serverMemory)).Error; err != nil {
		return nil, err
	}
	inForce, err := s.store.PolicyIn(tx.DB)
	if _, unloadable := errors.AsType[policy.Problems](err); unloadable || errors.Is(err, store.ErrPolicyTampered) {
		return nil, nil // There is no policy to keep.
	}
	if err != nil || inForce.Version == next.Version {
		return nil, err
	}
	if err := tx.Where("held_back <> ?", next.Version).Order("id").Find(&servers).Error; err != nil || len(servers) == 0 {
		return nil, err
	}
	if policy.SaysTheSame(next.Source, inForce.Source) {
		return nil, nil
	}
	if earlier, err := wasPublished(tx.DB, next); !earlier {
		return nil, err
	}
	return servers, nil
}

func (s *Service) isInForce(tx *models.Tx, p *policy.Policy) bool {
	last, err := store.LastPublication(tx.DB)
	return err == nil && last.Version == p.Version
}

// Report changes the row and stores it. If storing fails, the change goes with the next heartbeat.
func (p *Presence) Report(ctx context.Context, change func(*models.Server)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.row)
	if p.withdrawn {
		return nil
	}
	return p.service.store.DB.Write(ctx, p.store)
}

func (p *Presence) store(tx *models.Tx) (err error) {
	if p.row.SeenAt, err = tx.Now(); err != nil {
		return err
	}
	return tx.Clauses(clause.OnConflict{UpdateAll: true}).Create(&p.row).Error
}

// Keep reports until ctx ends, and then withdraws the row.
func (p *Presence) Keep(ctx context.Context) error {
	defer p.Withdraw(ctx)
	return periodic.Repeat(ctx, p.log, fleet.HeartbeatInterval, "report this server's state", func(ctx context.Context) error {
		return p.Report(ctx, func(row *models.Server) { row.StorageFault = string(p.service.store.DB.StorageFault()) })
	})
}

// Withdraw removes the row for good, even if ctx has ended.
func (p *Presence) Withdraw(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.withdrawn {
		return
	}
	p.withdrawn = true
	parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), fleet.HeartbeatInterval)
	defer cancel()
	// If this fails, the row is that of a server that was killed.
	_ = p.service.store.DB.Write(parting, func(tx *models.Tx) error { return tx.Delete(&models.Server{}, "id = ?", p.row.ID).Error })
}
