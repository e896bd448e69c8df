package slackapp

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackutilsx"

	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/web"
)

// Slack's limits on one text, on one field and on the fields of a section.
const maxText, maxField, maxFields = 3000, 2000, 10

// Slack takes 50 blocks, and in practice about 13,000 characters. These leave room for how things stand, and for the buttons.
const maxBlocks, maxPage = 40, 7000

const tooLong = "It is too long to show whole in Slack."

// page is blocks in which all text is plain, so that no one's words become a link, a mention or markup.
type page struct {
	blocks []slack.Block
	length int
	// unfit says why something that was added cannot be shown as it is, or is empty.
	unfit string
}

func plain(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, slackutilsx.EscapeMessage(text), false, false)
}

// oneLine keeps a text from passing for several of the page's lines, and marks what is invisible as the card does.
func oneLine(text string) string {
	var shown strings.Builder
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		switch {
		case r == '\n':
			shown.WriteString(" ↵ ")
		case web.Hidden(r):
			fmt.Fprintf(&shown, "[%U]", r)
		default:
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

// clip is for what a vote does not rest on. Its result fits in one text even if every character is escaped.
func clip(text string) string {
	const most = 500
	if runes := []rune(oneLine(text)); len(runes) > most {
		return string(runes[:most]) + "…"
	}
	return text
}

func (p *page) text(text string, most int) *slack.TextBlockObject {
	object := plain(text)
	length := len(utf16.Encode([]rune(object.Text)))
	if p.length += length; length > most {
		p.unfit = tooLong
	}
	return object
}

func (p *page) fits() bool { return len(p.blocks) <= maxBlocks && p.length <= maxPage }

func (p *page) add(other *page) {
	p.blocks, p.length, p.unfit = append(p.blocks, other.blocks...), p.length+other.length, cmp.Or(p.unfit, other.unfit)
}

// heading takes only our own words.
func (p *page) heading(text string) { p.blocks = append(p.blocks, slack.NewHeaderBlock(plain(text))) }

// line adds nothing for an empty text, which Slack refuses. Nor does aside.
func (p *page) line(text string) {
	if strings.TrimSpace(text) != "" {
		p.blocks = append(p.blocks, slack.NewSectionBlock(p.text(oneLine(text), maxText), nil, nil))
	}
}

func (p *page) aside(text string) {
	if text != "" {
		p.blocks = append(p.blocks, slack.NewContextBlock("", p.text(oneLine(text), maxText)))
	}
}

func (p *page) facts(facts []calls.Fact) {
	for some := range slices.Chunk(facts, maxFields) {
		var fields []*slack.TextBlockObject
		for _, fact := range some {
			fields = append(fields, p.text(fact.Label+"\n"+oneLine(fact.Value), maxField))
		}
		p.blocks = append(p.blocks, slack.NewSectionBlock(nil, fields, nil))
	}
}

// document shows JSON exactly, or else makes the page unfit.
func (p *page) document(document []byte) {
	laidOut := jsontext.Value(slices.Clone(document))
	if len(document) > maxPage || laidOut.Indent(jsontext.WithIndent("  ")) != nil {
		p.unfit, laidOut = tooLong, nil
	}
	if strings.ContainsFunc(string(laidOut), web.Hidden) {
		p.unfit = "It has characters that cannot be seen."
	}
	p.blocks = append(p.blocks, slack.NewSectionBlock(p.text(string(laidOut), maxText), nil, nil))
}
