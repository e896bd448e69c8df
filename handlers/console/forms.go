package console

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/a-h/templ"
	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/web"
)

// A form that succeeds answers with a redirect, so that reloading repeats nothing. Its receipt,
// which may hold a new secret, crosses that redirect in a cookie.

const receiptSeconds = 60

// pageBuilder reads what a page shows inside its frame. A component that comes with an error is never rendered.
type pageBuilder func(c *gin.Context, caller auth.Caller, page web.FormsPage) (templ.Component, error)

// formAction does what a form asks, and says where to go next.
type formAction func(c *gin.Context, caller auth.Caller) (next string, receipt web.Receipt, err error)

func (s *Server) show(build pageBuilder) gin.HandlerFunc {
	return s.SignedIn(func(c *gin.Context, caller auth.Caller) error {
		return s.renderPage(c, caller, http.StatusOK, build, web.FormsPage{Receipt: s.takeReceipt(c, caller)})
	})
}

// takeForm runs an action. If the person can mend the refusal, it shows the page again with what they typed.
func (s *Server) takeForm(build pageBuilder, act formAction) gin.HandlerFunc {
	return s.SignedIn(func(c *gin.Context, caller auth.Caller) error {
		next, receipt, err := act(c, caller)
		switch api.ProblemCodeOf(err) {
		case api.ProblemInvalidRequest, api.ProblemAlreadyExists, api.ProblemThrottled, api.ProblemNotFound, api.ProblemDigestMismatch:
			problem := s.ProblemOf(c, err)
			return s.renderPage(c, caller, problem.Status, build, web.FormsPage{Fault: problem.Detail, Typed: c.Request.PostForm})
		}
		if err != nil {
			return err
		}
		if receipt.Message != "" {
			fields := url.Values{"for": {caller.Person.ID + next}, "message": {receipt.Message}, "secret": {receipt.Secret}, "warning": {receipt.Warning}}
			s.setReceiptCookie(c, fields.Encode(), receiptSeconds)
		}
		return redirect(c, next)
	})
}

func (s *Server) renderPage(c *gin.Context, caller auth.Caller, status int, build pageBuilder, page web.FormsPage) (err error) {
	if page.Page, err = s.Page(c, caller); err != nil {
		return err
	}
	page.SignIn = s.Directory.Options()
	component, err := build(c, caller, page)
	if err != nil {
		return err
	}
	return serve.Render(c, status, component)
}

// takeReceipt returns the receipt that waits for this person on this page, and has the browser forget it.
func (s *Server) takeReceipt(c *gin.Context, caller auth.Caller) web.Receipt {
	cookie, _ := c.Cookie(s.receiptCookieName())
	fields, err := url.ParseQuery(cookie)
	if err != nil || fields.Get("for") != caller.Person.ID+c.Request.URL.Path {
		return web.Receipt{}
	}
	s.setReceiptCookie(c, "", -1)
	return web.Receipt{Message: fields.Get("message"), Secret: fields.Get("secret"), Warning: fields.Get("warning")}
}

func (s *Server) receiptCookieName() string { return s.cookieName() + "_receipt" }

func (s *Server) setReceiptCookie(c *gin.Context, value string, maxAge int) {
	c.SetSameSite(http.SameSiteStrictMode)
	c.SetCookie(s.receiptCookieName(), value, maxAge, "/", "", s.Secure(), true)
}

// formResult is the answer to a form that was accepted, which is always a redirect.
type formResult struct {
	Location string
	// Cookies holds the Set-Cookie headers, and with them any new session or receipt.
	Cookies []string
	// Sessions holds digests of the browser's session before and after the form. No other browser gets this result.
	Sessions []string
}

// Once stands before every console route, and answers a form that is sent again as it was answered the first time.
// It comes before the session is checked, since the first submission may have ended that session.
func (s *Server) Once(c *gin.Context) {
	if c.Request.Method != http.MethodPost || serve.IsAPI(c) || c.FullPath() == "" {
		return
	}
	if err := parseForm(c); err != nil {
		s.Fail(c, err)
		return
	}
	if !c.Request.PostForm.Has(forms.IDField) {
		return
	}
	// A second click makes the browser abandon the first request, whose work must finish all the same.
	patience := s.Limits.Work + s.LongestWait(c)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.Request.Context()), patience)
	defer cancel()
	c.Request = c.Request.WithContext(ctx)

	form := forms.Submission{Path: c.Request.URL.Path, Values: c.Request.PostForm, Patience: patience}
	if file, err := uploadOf(c); err == nil {
		form.Values.Set(uploadField, canon.DigestBytes(file)) // The same form with another file is another submission.
	}
	earlier, err := s.Forms.Once(ctx, form, func() []byte {
		c.Next()
		return s.resultOf(c)
	})
	if earlier != nil {
		err = s.repeatResult(c, earlier)
	}
	if err != nil {
		s.Fail(c, err)
	}
}

// resultOf returns the answer that a handler has given, or nil if it did not accept the form.
func (s *Server) resultOf(c *gin.Context) []byte {
	if c.IsAborted() || c.Writer.Status() != http.StatusSeeOther {
		return nil
	}
	header := c.Writer.Header()
	result := formResult{Location: header.Get("Location"), Cookies: header.Values("Set-Cookie")}
	result.Sessions = []string{sessionDigest(s.SessionOf(c))}
	for _, line := range result.Cookies {
		if cookie, err := http.ParseSetCookie(line); err == nil && cookie.Name == s.cookieName() {
			result.Sessions = append(result.Sessions, sessionDigest(cookie.Value))
		}
	}
	return canon.Marshal(result)
}

func (s *Server) repeatResult(c *gin.Context, stored []byte) error {
	var result formResult
	if err := json.Unmarshal(stored, &result); err != nil {
		return err
	}
	if !slices.Contains(result.Sessions, sessionDigest(s.SessionOf(c))) {
		return forms.ErrAlreadySent
	}
	c.Writer.Header()["Set-Cookie"] = result.Cookies
	c.Abort()
	return redirect(c, result.Location)
}

func sessionDigest(session string) string { return canon.DigestBytes([]byte(session)) }
