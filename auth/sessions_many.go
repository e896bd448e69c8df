package auth

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twokey/twokey/models"
)

func (d *Directory) session(ctx context.Context, secret string) (caller Caller, idle time.Duration, err error) {
	open, now, err := d.openSessions(ctx, []string{hashSecret(secret)})
	if err != nil || len(open) == 0 {
		return Caller{}, 0, cmp.Or[error](err, errUnauthenticated)
	}
	return open[0].caller(), now.Sub(open[0].UsedAt), nil
}

// Sessions is Session for many secrets at once. It leaves out those that Session would refuse.
func (d *Directory) Sessions(ctx context.Context, secrets []string) (map[string]Caller, error) {
	byHash := map[string]string{}
	for _, secret := range secrets {
		byHash[hashSecret(secret)] = secret
	}
	open, _, err := d.openSessions(ctx, slices.Collect(maps.Keys(byHash)))
	callers := make(map[string]Caller, len(open))
	for _, session := range open {
		callers[byHash[session.Hash]] = session.caller()
	}
	return callers, err
}

// openSession is a session with its person.
type openSession struct {
	Hash               string
	SignedInAt, UsedAt models.Instant
	Person             models.Person `gorm:"embedded"`
}

func (s openSession) caller() Caller {
	return Caller{Person: &s.Person, Via: models.CredentialSession, SignedInAt: s.SignedInAt}
}

// openSessions goes by the limits as they are now, so that shortening one also ends sessions that are open.
func (d *Directory) openSessions(ctx context.Context, hashes []string) (open []openSession, now models.Instant, err error) {
	now, err = d.db.Now(ctx)
	if err != nil || len(hashes) == 0 {
		return nil, now, err
	}
	err = d.db.Read(ctx).Table("credentials").Select("hash, signed_in_at, used_at, people.*").Joins("JOIN people ON people.id = person_id").
		Where("hash IN ? AND kind = ? AND disabled_at = 0", hashes, models.CredentialSession).
		Where("(expires_at = 0 OR expires_at > ?) AND credentials.created_at > ? AND used_at > ?",
			now, now.Add(-d.options.SessionLifetime), now.Add(-d.options.SessionIdle)).Find(&open).Error
	return open, now, err
}
