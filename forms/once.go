// Package forms keeps a console form from being acted on twice, or on a state that its page no longer shows.
package forms

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net/url"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/models"
)

// IDField names the hidden field that holds a form's id.
const IDField = "form_id"

const (
	// resultLifetime is how long a repeat gets the first submission's result. After that it is refused.
	resultLifetime = 5 * time.Minute
	// recordLifetime is how long a repeat is recognised at all.
	recordLifetime = 24 * time.Hour

	pollInterval  = 25 * time.Millisecond
	sweepInterval = time.Minute
	// recordTimeout bounds the write that records an outcome, which must happen even if the request's time is up.
	recordTimeout = 5 * time.Second
)

var (
	errBadID = api.Problemf(api.ProblemInvalidParameter, "The form's id is damaged, so nothing was done. Reload the page.")
	// ErrAlreadySent answers a repeat that cannot be given the first submission's result.
	ErrAlreadySent = api.Problemf(api.ProblemAlreadyExists,
		"This form was sent before, so nothing was done this time. Reload its page to see how things stand.")
	errUnfinished = api.Problemf(api.ProblemAlreadyExists,
		"This form was sent before, and may or may not have taken effect. Reload its page to see how things stand.")
)

// NewID returns the id for one rendering of one form. It is a secret between that page and the server.
func NewID() string { return rand.Text() + rand.Text() }

// Store remembers the forms that were sent. It is in the database, and so holds across servers.
type Store struct {
	db  *models.DB
	log *slog.Logger
}

// NewStore returns the store kept in db.
func NewStore(db *models.DB, log *slog.Logger) *Store { return &Store{db: db, log: log} }

// Submission is a form as it was posted. The same form with other values is another submission.
type Submission struct {
	Path   string
	Values url.Values
	// Patience is how long acting on it can take. A repeat waits no longer for the first.
	Patience time.Duration
}

// Once calls act, unless the same submission was accepted before: it then returns what act returned that time.
// A repeat that arrives while act is running waits for it. act returns nil for a form that it refuses, and
// such a form can be sent again.
//
// A result may hold a secret. It is encrypted under a key derived from the form's id, which is never stored.
func (s *Store) Once(ctx context.Context, form Submission, act func() (result []byte)) (earlier []byte, err error) {
	keys, err := keyring.New(form.Values.Get(IDField))
	if err != nil {
		return nil, errBadID
	}
	id := keys.Seal(keyring.SentForm, []byte(canon.DigestBytes([]byte(form.Path))+form.Values.Encode()))
	for {
		first, now, err := s.claim(ctx, id)
		switch {
		case err != nil:
			return nil, err
		case first == nil:
			s.run(ctx, id, keys, act)
			return nil, nil
		case first.Done && (first.Result == nil || now.Sub(first.SentAt) > resultLifetime):
			return nil, ErrAlreadySent
		case first.Done:
			return keys.Decrypt(keyring.FormResult, first.Result)
		case now.Sub(first.SentAt) > form.Patience:
			return nil, errUnfinished
		}
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return nil, errUnfinished
		}
	}
}

// claim records a submission as under way, or else returns the record that is there already.
func (s *Store) claim(ctx context.Context, id string) (first *models.SentForm, now models.Instant, err error) {
	// A repeat only reads, however long it waits.
	if first, err = models.Find[models.SentForm](s.db.Read(ctx).Where("id = ?", id)); first != nil || err != nil {
		now, clockErr := s.db.Now(ctx)
		return first, now, cmp.Or(err, clockErr)
	}
	err = s.db.Write(ctx, func(tx *models.Tx) (err error) {
		tx.Lock("form " + id)
		if now, err = tx.Now(); err != nil {
			return err
		}
		first, err = models.Find[models.SentForm](tx.Where("id = ?", id))
		if first != nil || err != nil {
			return err
		}
		return tx.Create(&models.SentForm{ID: id, SentAt: now}).Error
	})
	return first, now, err
}

// run acts on a claimed submission, and records the outcome. If that fails the claim stays, so no repeat is acted on.
func (s *Store) run(ctx context.Context, id string, keys *keyring.Keyring, act func() []byte) {
	result := act()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
	defer cancel()
	err := s.db.Write(ctx, func(tx *models.Tx) error {
		form := &models.SentForm{ID: id}
		if result == nil {
			return tx.Delete(form).Error
		}
		encrypted, err := keys.Encrypt(keyring.FormResult, result)
		if err != nil {
			return err
		}
		return tx.Model(form).Updates(models.SentForm{Done: true, Result: encrypted}).Error
	})
	if err != nil {
		s.log.Warn("cannot record the outcome of a form", "error", err)
	}
}

// KeepSweeping deletes old results, and older records, until ctx ends.
func (s *Store) KeepSweeping(ctx context.Context) error {
	for {
		select {
		case <-time.After(sweepInterval):
		case <-ctx.Done():
			return nil
		}
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot delete the results of old forms", "error", err)
		}
	}
}

func (s *Store) sweep(ctx context.Context) error {
	return s.db.Write(ctx, func(tx *models.Tx) error {
		tx.Lock("sweep forms")
		now, err := tx.Now()
		if err != nil {
			return err
		}
		return errors.Join(
			tx.Exec("DELETE FROM sent_forms WHERE sent_at < ?", now.Add(-recordLifetime)).Error,
			tx.Exec("UPDATE sent_forms SET result = NULL WHERE sent_at < ? AND result IS NOT NULL", now.Add(-resultLifetime)).Error,
		)
	})
}
