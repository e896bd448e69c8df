package notify

import (
	"context"
	"strings"

	"github.com/twokey/twokey/policy"
)

type slackMessage struct {
	// Text is what a phone shows. Slack reads it as markup, so it holds only our own words.
	Text        string       `json:"text"`
	Blocks      []slackBlock `json:"blocks"`
	UnfurlLinks bool         `json:"unfurl_links"`
	UnfurlMedia bool         `json:"unfurl_media"`
}

type slackBlock struct {
	Type     string      `json:"type"`
	Text     *slackText  `json:"text,omitzero"`
	Elements []slackText `json:"elements,omitempty"`
}

type slackText struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Emoji    *bool  `json:"emoji,omitzero"`
	Verbatim bool   `json:"verbatim,omitzero"`
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func plainText(text string) slackText {
	return slackText{Type: "plain_text", Text: slackEscaper.Replace(text), Emoji: new(false)}
}

func slackLink(url, label string) slackText {
	return slackText{Type: "mrkdwn", Text: "<" + url + "|" + label + ">", Verbatim: true}
}

func (s *Sender) sendSlack(ctx context.Context, slack policy.Slack, message Message) *Failure {
	url, failure := s.resolve(slack.URL)
	if failure != nil {
		return failure
	}
	body, failure := encode(slackMessageOf(s.compose(message.Notices)))
	if failure != nil {
		return failure
	}
	return s.post(ctx, url[0], nil, body)
}

func slackMessageOf(l letter) slackMessage {
	blocks := []slackBlock{{Type: "header", Text: new(plainText(l.Title))}}
	section := func(text slackText) { blocks = append(blocks, slackBlock{Type: "section", Text: &text}) }
	if l.Lead != "" {
		section(plainText(l.Lead))
	}
	for _, item := range l.Items {
		section(plainText(item.Headline + "\n" + item.Explanation))
		card := plainText(item.ID)
		if item.Link != "" {
			card = slackLink(item.Link, "Open the card")
		}
		blocks = append(blocks, slackBlock{Type: "context", Elements: []slackText{card, plainText(item.Event + " · " + item.Facts)}})
	}
	if l.More != "" {
		section(plainText(l.More))
	}
	if len(l.Items) != 1 && l.Inbox != "" {
		section(slackLink(l.Inbox, "Open the inbox"))
	}
	return slackMessage{Text: l.Title, Blocks: blocks}
}
