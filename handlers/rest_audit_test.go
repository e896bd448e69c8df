package handlers

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
)

func TestTheAuditLogIsFollowedWithACursorThatAlwaysComesBack(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		const follow = "/v1/audit/events?follow=true"
		ctx, auditor := t.Context(), s.addPerson("auditor", models.RoleAuditor)
		testenv.Must(t, s.Store.Audit.Seal(ctx))
		all, err := auditor.client.FollowEvents(ctx, client.FollowOptions{})
		testenv.Must(t, err)
		listed, err := auditor.client.Events(ctx, "", "")
		testenv.Must(t, err)
		testenv.Equal(t, len(all.Items), len(listed.Items))
		testenv.Equal(t, listed.NextCursor, nil)
		cursor := *all.NextCursor
		auditor.api.get(follow+"&wait=0.01&cursor="+cursor).is(200, `"items":[]`, cursor)

		waited := make(chan *api.Page[api.Event], 1)
		go func() {
			page, err := auditor.client.FollowEvents(ctx, client.FollowOptions{Cursor: cursor, Wait: true, Payloads: true})
			if err != nil {
				t.Error(err)
			}
			waited <- page
		}()
		testenv.Eventually(t, "the follower waits", func() bool {
			waiters, _, _ := s.Taken()
			return waiters == 1
		})
		s.propose("pay", `{"amount": 5}`)
		testenv.Must(t, s.Store.Audit.Seal(ctx))
		first := (<-waited).Items[0]
		testenv.Equal(t, first.Type, "action.submitted")
		testenv.Contains(t, string(first.Payload), `"amount":5`)
		testenv.Lacks(t, auditor.api.get(follow+"&cursor="+cursor).is(200, "action.submitted").body, `"payload"`)

		for query, cause := range map[string]string{
			"follow=maybe": "true or false", "follow=true&cursor=3": "follow=true", "follow=true&cursor=-" + cursor: "follow=true",
			"cursor=" + cursor: "needs follow=true", "follow=true&action=act_1": "whole log", "follow=true&wait=x": "wait must be",
		} {
			auditor.api.get("/v1/audit/events?"+query).refused(400, api.ProblemInvalidParameter, cause)
		}
		s.bearer(s.key).get(follow).refused(403, api.ProblemForbidden)
		auditor.api.get(follow+"&cursor=1-"+strings.Repeat("0", 64)).refused(409, api.ProblemLogChanged, "not the ones")
		dbtest.DropAuditTriggers(t, s.Store.DB)
		dbtest.Exec(t, s.Store.DB, "DELETE FROM events WHERE position > 0")
		_, err = auditor.client.FollowEvents(ctx, client.FollowOptions{Cursor: cursor, Wait: true})
		testenv.ErrorIs(t, err, api.ProblemLogChanged)
	})
}
