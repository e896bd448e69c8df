package app

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/slackapp"
)

// SlackSettings is the Slack app of the servers. Left empty, there is none.
type SlackSettings slackapp.Config

func (s *SlackSettings) flags() []cli.Flag {
	text := textFlags("Slack")
	return []cli.Flag{
		text("slack-app-token", "", "the Slack app's app-level `token`, which starts with xapp-", &s.AppToken),
		text("slack-bot-token", "", "the Slack app's bot `token`, which starts with xoxb-", &s.BotToken),
		text("slack-channel", "", "the `id` of the channel in which actions are decided", &s.Channel),
		text("slack-url", "", "the `URL` of Slack's Web API (default: Slack's own)", &s.URL),
	}
}

func (s SlackSettings) on() bool { return s != SlackSettings{} }

var slackChannelID = regexp.MustCompile(`^[A-Z0-9]+$`)

// check quotes no value, since a token may have been put in the wrong variable.
func (s SlackSettings) check() error {
	switch {
	case !s.on():
		return nil
	case !strings.HasPrefix(s.AppToken, "xapp-"):
		return errors.New("the Slack app needs TWOKEY_SLACK_APP_TOKEN, an app-level token that starts with xapp-")
	case !strings.HasPrefix(s.BotToken, "xoxb-"):
		return errors.New("the Slack app needs TWOKEY_SLACK_BOT_TOKEN, a bot token that starts with xoxb-")
	case !slackChannelID.MatchString(s.Channel):
		return errors.New("the Slack app needs TWOKEY_SLACK_CHANNEL, the id of a channel and not its name, such as C0123456789")
	case s.URL != "" && !safeIssuer(s.URL):
		return errors.New("TWOKEY_SLACK_URL must be an https URL, without a user or a query; http will do only on loopback")
	}
	return nil
}

// checkSlack says nothing without a Slack app, or if its settings have a finding already.
func (d doctor) checkSlack(ctx context.Context) {
	if !d.Slack.on() || d.Slack.check() != nil {
		return
	}
	workspace, err := within(ctx, slackapp.Config(d.Slack).Check)
	if err != nil {
		d.report(Finding{Fault, "slack", "Slack cannot be used: " + err.Error() + ".", "Check TWOKEY_SLACK_BOT_TOKEN and TWOKEY_SLACK_APP_TOKEN, and that this host can reach Slack."})
		return
	}
	d.report(Finding{Healthy, "slack", "Slack takes both tokens, for the workspace " + workspace + ".", ""})
}
