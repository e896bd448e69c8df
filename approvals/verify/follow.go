package verify

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"gorm.io/gorm"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/internal/selection"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/models"
)

// Follow returns the sealed events after a cursor, for an auditor. The page always has a cursor to go on from.
func (s *Service) Follow(ctx context.Context, caller auth.Caller, cursor string, limit int, payloads bool) (page api.Page[api.Event], err error) {
	if err := caller.Require(models.RoleAuditor); err != nil {
		return page, err
	}
	if limit < 1 {
		return page, selection.ErrBadLimit
	}
	place, err := placeOf(cursor)
	if err != nil {
		return page, err
	}
	err = s.store.DB.Snapshot(ctx, func(view *gorm.DB) (err error) {
		if payloads {
			later := view.Model(&models.Event{}).Where("position >= ?", place.N).Order("position")
			if limit, err = selection.Fitting(later, payloadSize, limit); err != nil {
				return err
			}
		}
		page.Items, place, err = s.store.Audit.Follow(view, place, limit, payloads)
		return err
	})
	if change, ok := errors.AsType[*audit.ChangedError](err); ok {
		return page, api.Problemf(api.ProblemLogChanged, "This cursor cannot go on: %v. Keep what you have read, and find out why. With no cursor, you start again from the first event.", change)
	}
	page.NextCursor = new(fmt.Sprintf("%d-%x", place.N, place.Hash[:]))
	return page, err
}

func placeOf(cursor string) (place audit.Place, err error) {
	if cursor == "" {
		return place, nil
	}
	size, root, _ := strings.Cut(cursor, "-")
	hash, hashErr := hex.DecodeString(root)
	if place.N, err = strconv.ParseInt(size, 10, 64); err != nil || hashErr != nil || len(hash) != len(place.Hash) {
		return place, api.Problemf(api.ProblemInvalidParameter, "cursor must be the next_cursor of an earlier page that had follow=true.")
	}
	copy(place.Hash[:], hash)
	return place, nil
}
