package console

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/web"
)

// reportZone names the zone of a report. An address with a period and no zone means UTC, whoever opens it.
func reportZone(c *gin.Context, page web.Page, hasPeriod bool) string {
	if named := strings.TrimSpace(c.Query("tz")); named != "" || hasPeriod {
		return cmp.Or(named, "UTC")
	}
	return page.ReaderZone.String()
}

// faultOf turns a mistake in the address into words for its page, where it can be corrected. It returns any other error.
func (s *Server) faultOf(c *gin.Context, err error) (status int, fault string, _ error) {
	if api.ProblemCodeOf(err) != api.ProblemInvalidParameter {
		return http.StatusOK, "", err
	}
	problem := s.ProblemOf(c, err)
	return problem.Status, problem.Detail, nil
}

func (s *Server) showHistory(c *gin.Context, caller auth.Caller) error {
	page, err := s.Page(c, caller)
	if err != nil {
		return err
	}
	filter := reports.FilterOf(c.Request.URL.Query())
	filter.Zone = reportZone(c, page, filter.HasPeriod())
	if location, err := zone.Load(filter.Zone); err == nil { // History refuses any other.
		page.Zone = location
		if address := web.ShortcutURL(filter, c.Query("shortcut"), time.Now().In(location)); address != "" {
			return redirect(c, address)
		}
	}
	history, err := s.Reports.History(c.Request.Context(), caller, reports.HistoryQuery{
		HistoryFilter: filter, Cursor: c.Query("cursor"), TotalAll: c.Query("totals") == "all",
	})
	status, fault, err := s.faultOf(c, err)
	if err != nil {
		return err
	}
	return serve.Render(c, status, web.History(web.HistoryView{History: history, Page: page, Filter: filter, Fault: fault}))
}

func (s *Server) exportHistory(c *gin.Context, caller auth.Caller) error {
	format, err := export.ParseFormat(c.DefaultQuery("format", string(export.CSV)))
	if err != nil {
		return err
	}
	c.Header("Content-Type", format.ContentType())
	downloadAs(c, fmt.Sprintf("twokey-history-%s.%s", time.Now().UTC().Format("20060102-150405"), format))
	err = export.Write(c.Writer, format, s.Reports.Export(c.Request.Context(), caller, reports.FilterOf(c.Request.URL.Query()), format))
	if err == nil {
		return nil
	}
	if c.Writer.Written() {
		// Only a broken connection tells a browser that a download failed.
		s.Fail(c, err)
		c.Writer.Flush()
		panic(http.ErrAbortHandler)
	}
	c.Writer.Header().Del("Content-Type")
	c.Writer.Header().Del("Content-Disposition")
	return err
}

func (s *Server) showInsights(c *gin.Context, caller auth.Caller) error {
	page, err := s.Page(c, caller)
	if err != nil {
		return err
	}
	view := web.InsightsView{Page: page, Zone: reportZone(c, page, c.Query("period") != "")}
	location, err := zone.Load(view.Zone)
	if err == nil {
		view.Page.Zone = location
		view.Insights, err = s.Reports.Insights(c.Request.Context(), caller, c.Query("period"), location)
	}
	status, fault, err := s.faultOf(c, err)
	if err != nil {
		return err
	}
	view.Fault = fault
	return serve.Render(c, status, web.Insights(view))
}

func (s *Server) proofPage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	proof, err := s.Verifier.Proof(c.Request.Context(), caller, math.MaxInt64)
	return web.Proof(page.Page, proof), err
}

// downloadCheckpoint takes a size, so that the file is the one that a page showed and named, though the log has grown since.
func (s *Server) downloadCheckpoint(c *gin.Context, caller auth.Caller) error {
	size, err := strconv.ParseInt(c.DefaultQuery("size", strconv.Itoa(math.MaxInt)), 10, 64)
	if err != nil || size < 1 {
		return api.Problemf(api.ProblemInvalidParameter, "size must be a number of events, not %q.", c.Query("size"))
	}
	proof, err := s.Verifier.Proof(c.Request.Context(), caller, size)
	if err != nil {
		return err
	}
	if proof.Fault != "" {
		return redirect(c, "/proof") // The page says what is wrong.
	}
	sendTextFile(c, web.CheckpointFile(proof.Checkpoint), proof.Checkpoint.Note)
	return nil
}

func (s *Server) downloadPublicKey(c *gin.Context, caller auth.Caller) error {
	proof, err := s.Verifier.Proof(c.Request.Context(), caller, math.MaxInt64)
	if err != nil {
		return err
	}
	sendTextFile(c, web.PublicKeyFile, proof.PublicKey+"\n")
	return nil
}

func sendTextFile(c *gin.Context, name, text string) {
	downloadAs(c, name)
	c.Data(http.StatusOK, "text/plain; charset=utf-8", []byte(text))
}

func (s *Server) evidencePage(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error) {
	evidence, err := s.Verifier.Evidence(c.Request.Context(), caller, c.Param("id"))
	page.Zone = time.UTC // It is for paper, whose reader may be anywhere.
	return web.Evidence(page.Page, evidence), err
}
