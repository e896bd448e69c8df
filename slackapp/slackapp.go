// Package slackapp lets people decide in Slack. It keeps one message for each action in a channel, and hears
// of clicks over Socket Mode. It decides nothing itself: a confirmed click is an ordinary vote.
package slackapp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/socketmode"

	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/handlers/serve"
)

const (
	// callTimeout bounds each call of Slack's Web API.
	callTimeout = 10 * time.Second
	// After a failure, the pause doubles from the first to the longest.
	firstPause, longestPause = 250 * time.Millisecond, time.Minute
)

// Config says which Slack app to be, and where to post.
type Config struct {
	AppToken, BotToken, Channel string
	// URL is that of the Web API, or empty for Slack's own.
	URL string
}

func (c Config) client() *slack.Client {
	// A redirect would take the token with it.
	direct := &http.Client{Timeout: callTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return slack.New(c.BotToken, slack.OptionAppLevelToken(c.AppToken), slack.OptionHTTPClient(direct),
		slack.OptionAPIURL(strings.TrimRight(cmp.Or(c.URL, slack.APIURL), "/")+"/"))
}

// Check tries both tokens, and returns the name of their workspace.
func (c Config) Check(ctx context.Context) (workspace string, err error) {
	client := c.client()
	bot, err := client.AuthTestContext(ctx)
	if err != nil {
		return "", fmt.Errorf("the bot token: %w", err)
	}
	if _, _, err := client.StartSocketModeContext(ctx); err != nil {
		return "", fmt.Errorf("the app token: %w", err)
	}
	return bot.Team, nil
}

// App is one server's part of the Slack app. Any number may run against one database.
type App struct {
	serve.Services
	directory        *auth.Directory
	log              *slog.Logger
	slack            *slack.Client
	baseURL, channel string
	// workspace is the id of the bot token's. No one from another is listened to.
	workspace string
}

// New returns the app of a server.
func New(config Config, services serve.Services, directory *auth.Directory, baseURL string, log *slog.Logger) *App {
	return &App{Services: services, directory: directory, log: log, slack: config.client(), baseURL: baseURL, channel: config.Channel}
}

// Run works until ctx ends. Whatever is wrong with Slack is logged and tried again, and never stops the server.
func (a *App) Run(ctx context.Context) {
	a.persist(ctx, "sign in to Slack with the bot token", func() error {
		bot, err := a.slack.AuthTestContext(ctx)
		if err == nil {
			a.workspace = bot.TeamID
		}
		return err
	})
	var parts sync.WaitGroup
	socket := socketmode.New(a.slack)
	// The library reconnects by itself, and returns only if its token is refused.
	parts.Go(func() {
		a.persist(ctx, "connect to Slack with the app token", func() error { return socket.RunContext(ctx) })
	})
	parts.Go(func() { a.listen(ctx, socket) })
	parts.Go(func() { newPoster(a).run(ctx) })
	parts.Wait()
}

// persist repeats a task until it succeeds or ctx ends.
func (a *App) persist(ctx context.Context, name string, task func() error) {
	for pause := time.Duration(0); sleep(ctx, pause); {
		err := task()
		if err == nil || ctx.Err() != nil {
			return
		}
		pause = pauseAfter(err, pause)
		a.log.Error("cannot "+name, "error", err, "retry_in", pause)
	}
}

func pauseAfter(err error, last time.Duration) time.Duration {
	if limited, ok := errors.AsType[*slack.RateLimitedError](err); ok {
		return min(max(limited.RetryAfter, firstPause), time.Hour)
	}
	return min(max(2*last, firstPause), longestPause)
}

// sleep reports false if ctx has ended.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
