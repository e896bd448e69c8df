package console

import (
	"cmp"
	"context"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/passkey"
	"github.com/twokey/twokey/web"
)

// passkeyField holds the browser's answer, in every form that uses a passkey.
const passkeyField = "passkey"

func (s *Server) routePasskeys(r *gin.Engine) {
	r.GET("/signin/passkey/options", s.Public(s.passkeySignInOptions))
	r.POST("/signin/passkey", s.Public(s.signInWithPasskey))
	r.GET("/account/passkeys/options", s.SignedIn(s.newPasskeyOptions))
	r.POST("/account/passkeys", s.takeForm(s.accountPage, s.addPasskey))
	r.POST("/account/passkeys/remove", s.takeForm(s.accountPage, s.removePasskey))
}

func sendOptions(c *gin.Context, options []byte, err error) error {
	if err == nil {
		c.Data(http.StatusOK, "application/json", options)
	}
	return err
}

func (s *Server) passkeySignInOptions(c *gin.Context) error {
	options, err := s.Directory.PasskeySignInOptions(c.Request.Context())
	return sendOptions(c, options, err)
}

func (s *Server) signInWithPasskey(c *gin.Context) error {
	form := web.Credentials{Next: LocalPath(c.PostForm("next")), Again: c.PostForm("again") != ""}
	var session string
	site, err := passkey.SiteAt(s.BaseURL)
	if err == nil {
		session, err = s.Directory.SignInWithPasskey(c.Request.Context(), site, c.PostForm(passkeyField), c.ClientIP())
	}
	if err != nil {
		return s.refuseSignIn(c, form, err)
	}
	return s.replaceSession(c, session, form.Next)
}

func (s *Server) ownPasskeys(ctx context.Context, caller auth.Caller) (view web.Passkeys, err error) {
	view.Site, err = passkey.SiteAt(s.BaseURL)
	if err != nil {
		view.Unavailable = err.Error()
	}
	var listErr error
	view.List, listErr = s.Directory.Passkeys(ctx, caller, caller.Person)
	view.Fresh, err = s.Directory.MayAddPasskey(ctx, caller)
	return view, cmp.Or(listErr, err)
}

func (s *Server) newPasskeyOptions(c *gin.Context, caller auth.Caller) error {
	site, err := passkey.SiteAt(s.BaseURL)
	if err != nil {
		return err
	}
	options, err := s.Directory.NewPasskeyOptions(c.Request.Context(), caller, site)
	return sendOptions(c, options, err)
}

func (s *Server) addPasskey(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	site, err := passkey.SiteAt(s.BaseURL)
	if err == nil {
		err = s.Directory.AddPasskey(c.Request.Context(), caller, site, c.PostForm("passkey_label"), c.PostForm(passkeyField))
	}
	return "/account", web.Receipt{Message: "Added the passkey."}, err
}

func (s *Server) removePasskey(c *gin.Context, caller auth.Caller) (string, web.Receipt, error) {
	err := s.Directory.RemoveOwnPasskey(c.Request.Context(), caller, c.PostForm("passkey_id"))
	if err == nil {
		err = s.Admin.Recount(c.Request.Context(), caller.Person)
	}
	return "/account", web.Receipt{Message: "Removed the passkey. You can delete it from your device too."}, err
}

// signatureOf returns what a passkey answered for a card's form, or nil if none was asked.
func (s *Server) signatureOf(c *gin.Context) (*passkey.Signature, error) {
	if c.PostForm(passkeyField) == "" {
		return nil, nil
	}
	site, err := passkey.SiteAt(s.BaseURL)
	if err != nil {
		return nil, err
	}
	signature, _, err := site.ReadSignature(c.PostForm(passkeyField))
	return &signature, err
}
