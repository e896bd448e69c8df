package requests

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// No link or key is stored. Each is made as it is handed over: by the worker that mails it, or when the requester collects it.

// mailChannel is empty unless mail is set up.
func (w Work) mailChannel() (string, error) {
	inForce, err := w.Store.PolicyIn(w.Tx.DB)
	if errors.Is(err, store.ErrPolicyTampered) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return inForce.Notifications.MailChannel(), nil
}

// mail queues the mail with a link, if that is what is to be handed over and mail is set up.
func (w Work) mail(h *models.Handover) (queued bool, err error) {
	if h == nil || h.Secret != models.SecretLink {
		return false, nil
	}
	channel, err := w.mailChannel()
	if channel == "" {
		return false, err
	}
	return true, w.Tx.QueueDeliveries([]models.Delivery{models.LinkDelivery(channel, *h, rand.Text())})
}

// Collect makes the link or key of a request that has succeeded. It does so once, and only for the requester.
func (s *Service) Collect(ctx context.Context, by auth.Caller, id string) (handover models.Handover, outcome Outcome, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return handover, outcome, err
	}
	err = s.work(ctx, by, func(w Work) error {
		a, err := store.GetIn(w.Tx.DB, by, id)
		if err != nil {
			return err
		}
		now, err := w.Tx.Now()
		if err != nil {
			return err
		}
		if err := votes.RequireCollectable(by, a, now); err != nil {
			return err
		}
		handover = *a.Terms.Handover
		if _, err := w.actions.Collect(by.Actor(), id); err != nil {
			return err
		}
		if outcome.Mailed, err = w.mail(&handover); err == nil && !outcome.Mailed { // Mail may have been set up since.
			outcome.Secret, err = w.Directory.Under(id).HandOver(ctx, by, handover)
		}
		return err
	})
	return handover, outcome, err
}

// Open lists, oldest first, the requests that wait for a decision or a worker, and those whose secret the admin can collect.
func (s *Service) Open(ctx context.Context, by auth.Caller) (open []*models.Action, err error) {
	if err := by.Require(models.RoleAdmin); err != nil {
		return nil, err
	}
	now, err := s.store.DB.Now(ctx)
	if err != nil {
		return nil, err
	}
	var recent []*models.Action
	err = selection.Brief(s.store.DB.Read(ctx)).Where("agent = ?", models.RequestAgent).
		Where("finished_at = 0 OR finished_at > ?", now.Add(-votes.CollectWithin)).Order("id").Find(&recent).Error
	for _, a := range recent {
		isOpen := !a.Status.Done()
		if err == nil && votes.RequireCollectable(by, a, now) == nil {
			isOpen, err = s.directory.CanHandOver(ctx, *a.Terms.Handover)
		}
		if isOpen {
			open = append(open, a)
		}
	}
	return open, err
}
