package console

import (
	"context"
	"time"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

const (
	testPatience = 3 * time.Second
	testPoll     = 200 * time.Millisecond
)

func (s *Server) notificationsPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	report, err := s.Checks.Deliveries(c.Request.Context(), caller)
	return web.AdminNotifications(page, report), err
}

func (s *Server) testChannel(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	err := s.Checks.TestChannel(c.Request.Context(), caller, c.PostForm("channel"))
	if err == nil {
		s.awaitTest(c.Request.Context(), caller)
	}
	return "/admin/notifications", web.Receipt{}, err
}

// awaitTest gives a worker a moment, so that the next page usually has the result.
func (s *Server) awaitTest(ctx context.Context, caller auth.Caller) {
	for end := time.Now().Add(testPatience); time.Now().Before(end); time.Sleep(testPoll) {
		if report, err := s.Checks.Deliveries(ctx, caller); err != nil || !web.AwaitsTest(report) {
			return
		}
	}
}
