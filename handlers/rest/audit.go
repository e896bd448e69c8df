package rest

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
)

// followPoll is how often a follower that waits looks again. Events are sealed at the same pace.
const followPoll = 500 * time.Millisecond

func (s *Server) listEvents(c *gin.Context, caller auth.Caller) error {
	limit, limitErr := pageSize(c)
	follow, followErr := switchOf(c, "follow")
	if err := cmp.Or(limitErr, followErr); err != nil {
		return err
	}
	var page api.Page[api.Event]
	var err error
	if follow {
		page, err = s.followEvents(c, caller, limit)
	} else {
		page, err = s.Verifier.Events(c.Request.Context(), caller, c.Query("action"), c.Query("cursor"), limit)
	}
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, page)
}

func (s *Server) followEvents(c *gin.Context, caller auth.Caller, limit int) (page api.Page[api.Event], err error) {
	if c.Query("action") != "" {
		return page, api.Problemf(api.ProblemInvalidParameter, "follow is for the whole log, and does not go with action.")
	}
	wait, waitErr := serve.WaitOf(c)
	payloads, payloadsErr := switchOf(c, "payloads")
	if err := cmp.Or(waitErr, payloadsErr); err != nil {
		return page, err
	}
	ctx := c.Request.Context()
	look := func() (found bool) {
		page, err = s.Verifier.Follow(ctx, caller, c.Query("cursor"), limit, payloads)
		return err != nil || len(page.Items) > 0
	}
	if look() || wait.Length == 0 {
		return page, err
	}
	release, refusal := s.HoldWaiter(caller)
	if refusal != nil {
		return page, refusal
	}
	defer release()
	for over := time.After(wait.Length); ; {
		select {
		case <-time.After(followPoll):
			if !look() {
				continue
			}
		case <-over:
		case <-s.Stopping.Done():
		case <-ctx.Done():
		}
		return page, err
	}
}

func switchOf(c *gin.Context, name string) (bool, error) {
	on, err := strconv.ParseBool(cmp.Or(c.Query(name), "false"))
	if err != nil {
		return false, api.Problemf(api.ProblemInvalidParameter, "%s must be true or false.", name)
	}
	return on, nil
}
