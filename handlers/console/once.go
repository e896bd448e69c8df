package console

import (
	"context"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/forms"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/internal/canon"
)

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
