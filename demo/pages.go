package demo

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/handlers/console"
	"github.com/twokey/twokey/handlers/serve"
	"github.com/twokey/twokey/web"
)

// counterRefund is what the shop's page refunds by hand.
const counterRefund shop.Cents = 1000

// pages is the demo's part of the console: the account switch and the shop's back office.
type pages struct {
	shop      *shop.Shop
	directory *auth.Directory
	curl      string
	console   *console.Server
}

func (p *pages) Banner() *web.Demo {
	banner := &web.Demo{Curl: p.curl}
	for _, account := range accounts {
		name, _, _ := strings.Cut(account.Email, "@")
		banner.Accounts = append(banner.Accounts, web.DemoAccount{Name: name, Email: account.Email})
	}
	return banner
}

func (p *pages) Mount(router gin.IRouter, server *console.Server) {
	p.console = server
	// A web page that points its own name at 127.0.0.1 would otherwise be signed in with a click too.
	router.Use(func(c *gin.Context) {
		if !isLoopback((&url.URL{Host: c.Request.Host}).Hostname()) {
			c.AbortWithStatus(http.StatusMisdirectedRequest)
		}
	})
	router.POST("/demo/switch", server.Public(p.switchAccount))
	router.GET("/demo/shop", server.SignedIn(p.showShop))
	router.POST("/demo/shop", server.SignedIn(p.changeOrder))
}

func (p *pages) switchAccount(c *gin.Context) error {
	ctx := c.Request.Context()
	session, err := p.directory.SignIn(ctx, c.PostForm("email"), password, c.ClientIP())
	if err != nil {
		return err
	}
	return p.console.EnterSession(c, session, c.PostForm("next"))
}

func (p *pages) showShop(c *gin.Context, caller auth.Caller) error {
	page, err := p.console.Page(c, caller)
	if err != nil {
		return err
	}
	return serve.Render(c, http.StatusOK, shopPage(page, p.shop.Orders(), p.shop.Ledger()))
}

func (p *pages) changeOrder(c *gin.Context, _ auth.Caller) (err error) {
	if orderID := c.PostForm("order"); c.PostForm("change") == "note" {
		err = p.shop.SetNote(orderID, "Checked by the warehouse at "+time.Now().Format(time.TimeOnly))
	} else {
		err = p.shop.RefundAtCounter(orderID, counterRefund)
	}
	if err != nil {
		return api.Problemf(api.ProblemInvalidRequest, "The shop refused: %v.", err)
	}
	c.Redirect(http.StatusSeeOther, "/demo/shop")
	return nil
}
