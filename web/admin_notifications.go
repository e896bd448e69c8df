package web

import (
	"slices"

	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/models"
)

// channelKind leaves out the URLs, which may be secrets.
func channelKind(c health.ChannelReport) string {
	switch {
	case c.Email != nil:
		return "E-mail through " + c.Email.Host.String()
	case c.Slack != nil:
		return "Slack"
	case c.Webhook.Agent != "":
		return "Webhook of " + c.Webhook.Agent
	}
	return "Webhook"
}

func channelLook(c health.ChannelReport) look {
	switch {
	case c.Last == nil:
		return look{"Not used yet", "–", "neutral"}
	case c.Last.Fault != "":
		return look{"Failing", "✕", "bad"}
	}
	return look{"Working", "✓", "good"}
}

func deliveryLook(d models.Delivery) look {
	if d.State == models.DeliveryFailed {
		return look{"Failed", "✕", "bad"}
	}
	return look{"Retrying", "◔", "waiting"}
}

// AwaitsTest reports whether a test's result is still to come.
func AwaitsTest(report health.DeliveryReport) bool {
	return slices.ContainsFunc(report.Channels, func(c health.ChannelReport) bool {
		return c.Test != nil && c.Test.State == models.DeliveryQueued
	})
}
