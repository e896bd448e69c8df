// Package demo is `server --demo`: the embedded deployment with a shop, accounts and two scripted agents.
// Nothing in it is reachable without that flag.
package demo

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/demo/shop"
	"github.com/twokey/twokey/models"
)

//go:embed twokey.yaml
var policyFile []byte

// password is no secret: the demo listens on loopback only, and signs anyone in with a click.
const password = "twokey-demo"

// byName gives the demo a host name, since there are no passkeys at an IP address.
var byName = strings.NewReplacer("//127.0.0.1:", "//localhost:", "//[::1]:", "//localhost:")

var accounts = []auth.NewPerson{
	{Email: "support@example.com", Roles: []models.Role{models.RoleReviewer}, Groups: []string{"support"}},
	{Email: "finance@example.com", Roles: []models.Role{models.RoleReviewer}, Groups: []string{"finance"}},
	{Email: "auditor@example.com", Roles: []models.Role{models.RoleAuditor}},
	{Email: "admin@example.com", Roles: []models.Role{models.RoleAdmin}},
}

// Run serves the demo until ctx ends. It uses no setting but the address, and
// keeps its data in a folder that it removes, so it can never touch a real deployment.
func Run(ctx context.Context, listen string, reload <-chan os.Signal, out io.Writer, log *slog.Logger) (err error) {
	if host, _, _ := net.SplitHostPort(listen); !isLoopback(host) {
		return fmt.Errorf("the demo signs anyone in, so it listens on loopback only, and not on %q", listen)
	}
	folder, err := os.MkdirTemp("", "twokey-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()
	settings := app.Settings{Listen: listen, DataDir: folder, Config: filepath.Join(folder, "twokey.yaml")}
	if err := os.WriteFile(settings.Config, policyFile, 0o600); err != nil {
		return err
	}
	server, err := app.NewServer(ctx, settings, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	server.BaseURL = byName.Replace(server.BaseURL)
	server.Store.LogMoves(slog.New(slog.DiscardHandler)) // A line for every status would bury the welcome.
	server.DB.SetClockBack(pastLength)
	scriptKey, curlKey, err := addAccounts(ctx, server.Directory)
	if err != nil {
		return err
	}
	coderKey, err := server.Directory.AddAgent(ctx, auth.Operator(), auth.NewAgent{Name: "coding-bot", Profile: "coding"})
	if err != nil {
		return err
	}
	shopListener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}

	secrets := map[string]string{"SHOP_URL": "http://" + shopListener.Addr().String(), "SHOP_TOKEN": rand.Text()}
	store := shop.New(secrets["SHOP_TOKEN"], shop.Data{})
	store.Put(curlOrder)
	store.Put(signedOrder)
	pages := &pages{shop: store, directory: server.Directory, curl: curlLine(server.BaseURL, curlKey, curlOrder.ID, "1250.50", "The desk arrived broken.")}
	server.Demo = pages
	server.Secrets = func(name string) (string, bool) { return secrets[name], secrets[name] != "" }
	supportBot := &agent{twokey: client.New(server.BaseURL, scriptKey), shop: store, log: log}
	codingBot := &coder{twokey: client.New(server.BaseURL, coderKey), log: log}

	group, ctx := errgroup.WithContext(ctx)
	// The shop outlasts the server, so that a refund under way at the end still gets its answer.
	shopOpen, closeShop := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return app.Serve(shopOpen, shopListener, withFailures(store.Handler()), log) })
	group.Go(func() error {
		defer closeShop()
		return server.Run(ctx, reload)
	})
	group.Go(func() error {
		err := playPast(ctx, server.Core, supportBot)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // Being stopped is no failure.
		}
		if err != nil {
			return fmt.Errorf("fill the demo's history: %w", err)
		}
		greet(out, server.BaseURL, folder, pages.curl, curlLine(server.BaseURL, curlKey, signedOrder.ID, "6447", "The parcel was stolen."))
		group.Go(func() error {
			if err := codingBot.run(ctx); err != nil && ctx.Err() == nil {
				log.Warn("the demo's coding agent gave up", "error", err)
			}
			return nil
		})
		supportBot.run(ctx)
		return nil
	})
	return group.Wait()
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

func addAccounts(ctx context.Context, directory *auth.Directory) (scriptKey, curlKey string, err error) {
	for _, account := range accounts {
		account.Password = new(password)
		if _, err := directory.AddPerson(ctx, auth.Operator(), account); err != nil {
			return "", "", err
		}
	}
	if scriptKey, err = directory.AddAgent(ctx, auth.Operator(), auth.NewAgent{Name: "support-bot", Profile: "support"}); err != nil {
		return "", "", err
	}
	curlKey, err = directory.AddAgent(ctx, auth.Operator(), auth.NewAgent{Name: "your-agent", Profile: "support"})
	return scriptKey, curlKey, err
}

func curlLine(baseURL, key, order, amount, reason string) string {
	return fmt.Sprintf(`curl '%s/v1/actions?wait=10&until=pending' -H 'Authorization: Bearer %s' `+
		`-d '{"tool": "refund_order", "arguments": {"order_id": "%s", "amount": %s}, "reason": "%s"}'`,
		baseURL, key, order, amount, reason)
}

func greet(out io.Writer, baseURL, folder, curl, signedCurl string) {
	emails := make([]string, len(accounts))
	for i, account := range accounts {
		emails[i] = account.Email
	}
	fmt.Fprintf(out, `
The Twokey demo is at %s

Enter with one click, or sign in with the password %s as
  %s

Submit a refund that takes support and finance:
  %s

To see signed approvals, first add a passkey under Account as support and as finance. Then:
  %s

Its data and policy are in %s until you stop it with Ctrl-C.

`, baseURL, password, strings.Join(emails, "\n  "), curl, signedCurl, folder)
}
