package handlers

import (
	"fmt"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/internal/auth"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/web"
)

func historyFilterOf(c *gin.Context) reports.HistoryFilter {
	return reports.HistoryFilter{
		From: c.Query("from"), To: c.Query("to"), Statuses: statusesOf(c),
		Tool: c.Query("tool"), Agent: c.Query("agent"), Reviewer: c.Query("reviewer"), Target: c.Query("target"),
		Min: c.Query("min"), Max: c.Query("max"), Currency: c.Query("currency"), Search: c.Query("q"),
	}
}

// showHistory answers a mistaken filter with the same form, so that nothing typed is lost.
func (s *Server) showHistory(c *gin.Context, caller auth.Caller) (err error) {
	ctx, status := c.Request.Context(), http.StatusOK
	view := web.HistoryView{Filter: historyFilterOf(c)}
	if view.Page, err = s.Page(c, caller); err != nil {
		return err
	}
	if view.Names, err = s.Reports.HistoryNames(ctx, caller); err != nil {
		return err
	}
	view.History, err = s.Reports.History(ctx, caller, reports.HistoryQuery{
		HistoryFilter: view.Filter, Cursor: c.Query("cursor"), TotalAll: c.Query("totals") == "all",
	})
	if api.ProblemCodeOf(err) == api.ProblemInvalidParameter {
		problem := s.problemOf(c, err)
		status, view.Fault = problem.Status, problem.Detail
	} else if err != nil {
		return err
	}
	return Render(c, status, web.History(view))
}

func (s *Server) exportHistory(c *gin.Context, caller auth.Caller) error {
	format, err := export.ParseFormat(c.DefaultQuery("format", string(export.CSV)))
	if err != nil {
		return err
	}
	c.Header("Content-Type", format.ContentType())
	c.Header("Content-Disposition", fmt.Sprintf(`attachment; filename="twokey-history-%s.%s"`, time.Now().UTC().Format("20060102-150405"), format))
	err = export.Write(c.Writer, format, s.Reports.Export(c.Request.Context(), caller, historyFilterOf(c)))
	if err == nil {
		return nil
	}
	if c.Writer.Written() {
		// Only a broken connection tells a browser that a download failed.
		s.fail(c, err)
		c.Writer.Flush()
		panic(http.ErrAbortHandler)
	}
	c.Writer.Header().Del("Content-Type")
	c.Writer.Header().Del("Content-Disposition")
	return err
}

func (s *Server) showInsights(c *gin.Context, caller auth.Caller) error {
	insights, err := s.Reports.Insights(c.Request.Context(), caller, c.Query("period"))
	if err != nil {
		return err
	}
	page, err := s.Page(c, caller)
	if err != nil {
		return err
	}
	return Render(c, http.StatusOK, web.Insights(page, insights))
}
