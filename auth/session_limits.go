package auth

import (
	"context"
	"time"

	"github.com/twokey/twokey/models"
)

// Session returns the person who is signed in with a session's secret. It does not count as activity.
func (d *Directory) Session(ctx context.Context, secret string) (Caller, error) {
	caller, _, err := d.session(ctx, secret)
	return caller, err
}

// UseSession is Session for a request that the person made themselves, which puts off the idle limit.
// To spare a write for each request, use is noted once a minute, or ten times within a shorter limit.
func (d *Directory) UseSession(ctx context.Context, secret string) (Caller, error) {
	caller, idle, err := d.session(ctx, secret)
	if err != nil || idle < min(time.Minute, d.options.SessionIdle/10) {
		return caller, err
	}
	return caller, d.db.Write(ctx, func(tx *models.Tx) error {
		now, err := tx.Now()
		if err != nil {
			return err
		}
		return valid(tx.DB, models.CredentialSession, secret, now).Update("used_at", now).Error
	})
}
