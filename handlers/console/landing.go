package console

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/web"
)

// A person can be sent to an address that is no page, most often by signing in again. They must still land on one.

// downloads names the addresses that answer with a file. A browser that is sent to one stays on the page that it was on.
var downloads = map[string]string{
	"/history/export":   "the export",
	"/proof/checkpoint": "the checkpoint",
	"/proof/key":        "the public key",
}

// downloadAs has the browser save the answer as a file.
func downloadAs(c *gin.Context, name string) {
	c.Header("Content-Disposition", fmt.Sprintf("attachment; filename=%q", name))
}

// landing returns where to send a person who has signed in on their way to next.
func landing(next string) string {
	next = LocalPath(next)
	if file, _, _ := strings.Cut(next, "?"); downloads[file] != "" {
		return "/download?" + url.Values{"file": {next}}.Encode()
	}
	return next
}

func (s *Server) downloadPage(c *gin.Context, _ auth.Caller, page web.FormsPage) (templ.Component, error) {
	address := LocalPath(c.Query("file"))
	file, query, _ := strings.Cut(address, "?")
	if downloads[file] == "" {
		return nil, api.Problemf(api.ProblemNotFound, "There is no such download.")
	}
	back := url.URL{Path: s.pageAbove(file), RawQuery: query}
	return web.Download(page.Page, downloads[file], address, back.String()), nil
}

// wrongMethod leads from the address of a form, where the browser stays after a refusal, to the page that has the form.
func (s *Server) wrongMethod(c *gin.Context) {
	if c.Request.Method != http.MethodGet || serve.IsAPI(c) {
		s.Fail(c, api.Problemf(api.ProblemMethodNotAllowed, "This address does not take %s.", c.Request.Method))
		return
	}
	page := url.URL{Path: s.pageAbove(c.Request.URL.Path), RawQuery: c.Request.URL.RawQuery}
	c.Redirect(http.StatusSeeOther, page.String())
}

// pageAbove returns the nearest address above a path that can be opened.
func (s *Server) pageAbove(below string) string {
	above := path.Dir(below)
	opens := func(route gin.RouteInfo) bool {
		return route.Method == http.MethodGet && slices.EqualFunc(strings.Split(route.Path, "/"), strings.Split(above, "/"),
			func(pattern, part string) bool { return pattern == part || strings.HasPrefix(pattern, ":") })
	}
	if above == "/" || slices.ContainsFunc(s.routes(), opens) {
		return above
	}
	return s.pageAbove(above)
}
