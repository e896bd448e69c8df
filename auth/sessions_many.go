package auth

import (
	"context"
	"maps"
	"slices"

	"github.com/twokey/twokey/models"
)

// Sessions is Session for many secrets at once. It leaves out those that Session would refuse.
func (d *Directory) Sessions(ctx context.Context, secrets []string) (map[string]Caller, error) {
	now, err := d.db.Now(ctx)
	if err != nil || len(secrets) == 0 {
		return nil, err
	}
	byHash := map[string]string{}
	for _, secret := range secrets {
		byHash[hashSecret(secret)] = secret
	}
	var rows []struct {
		Hash       string
		SignedInAt models.Instant
		Person     models.Person `gorm:"embedded"`
	}
	err = d.db.Read(ctx).Table("credentials").Select("hash, signed_in_at, people.*").Joins("JOIN people ON people.id = person_id").
		Where("hash IN ? AND kind = ? AND disabled_at = 0", slices.Collect(maps.Keys(byHash)), models.CredentialSession).
		Where("(expires_at = 0 OR expires_at > ?) AND credentials.created_at > ? AND used_at > ?",
			now, now.Add(-d.options.SessionLifetime), now.Add(-d.options.SessionIdle)).Find(&rows).Error
	callers := make(map[string]Caller, len(rows))
	for i, row := range rows {
		callers[byHash[row.Hash]] = Caller{Person: &rows[i].Person, Via: models.CredentialSession, SignedInAt: row.SignedInAt}
	}
	return callers, err
}
