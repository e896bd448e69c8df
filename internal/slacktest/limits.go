package slacktest

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Text is a text object.
type Text struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji *bool  `json:"emoji"`
}

// Element is a button, an input, or a text in a context block.
type Element struct {
	Type     string `json:"type"`
	ActionID string `json:"action_id"`
	Value    string `json:"value"`
	// Text is a string in a text, and a text object in a button.
	Text      any `json:"text"`
	MaxLength int `json:"max_length"`
}

// Block is one block of a message or a view.
type Block struct {
	Type     string    `json:"type"`
	BlockID  string    `json:"block_id"`
	Text     *Text     `json:"text"`
	Label    *Text     `json:"label"`
	Fields   []Text    `json:"fields"`
	Elements []Element `json:"elements"`
	Element  Element   `json:"element"`
}

// Blocks is the content of a message or a view.
type Blocks []Block

// View is a modal.
type View struct {
	Title    Text   `json:"title"`
	Submit   *Text  `json:"submit"`
	Metadata string `json:"private_metadata"`
	Blocks   Blocks `json:"blocks"`
}

// String returns the title and all text, as Slack gets them.
func (v View) String() string { return v.Title.Text + "\n" + v.Blocks.String() }

// limited is a text with the most characters that Slack takes in its place.
type limited struct {
	Text
	most int
}

func (blocks Blocks) texts() (texts []limited) {
	for _, block := range blocks {
		if block.Text != nil {
			texts = append(texts, limited{*block.Text, map[string]int{"header": 150, "section": 3000}[block.Type]})
		}
		if block.Label != nil {
			texts = append(texts, limited{*block.Label, 2000})
		}
		for _, field := range block.Fields {
			texts = append(texts, limited{field, 2000})
		}
		for _, element := range block.Elements {
			if label, isButton := element.Text.(map[string]any); isButton {
				texts = append(texts, limited{Text{Type: fmt.Sprint(label["type"]), Text: fmt.Sprint(label["text"])}, 75})
			} else {
				texts = append(texts, limited{Text{Type: element.Type, Text: fmt.Sprint(element.Text)}, 3000})
			}
		}
	}
	return texts
}

// String returns all text, as Slack gets it.
func (blocks Blocks) String() string { return blocks.join(func(Text) bool { return true }) }

// Markup returns the text in which Slack would look for links, mentions and emoji.
func (blocks Blocks) Markup() string {
	return blocks.join(func(text Text) bool { return text.Type != "plain_text" || (text.Emoji != nil && *text.Emoji) })
}

func (blocks Blocks) join(wanted func(Text) bool) string {
	var lines []string
	for _, text := range blocks.texts() {
		if wanted(text.Text) {
			lines = append(lines, text.Text.Text)
		}
	}
	return strings.Join(lines, "\n")
}

// Button returns the value of the button with an action id, or "".
func (blocks Blocks) Button(actionID string) string {
	for _, block := range blocks {
		if i := slices.IndexFunc(block.Elements, func(e Element) bool { return e.ActionID == actionID }); i >= 0 {
			return block.Elements[i].Value
		}
	}
	return ""
}

func within(text string, most int) bool { return text != "" && utf8.RuneCountInString(text) <= most }

// valid holds blocks against the limits in Slack's Block Kit reference.
func (blocks Blocks) valid(most int) bool {
	for _, block := range blocks {
		badButton := func(e Element) bool {
			return e.Type == "button" && (!within(e.Value, 2000) || !within(e.ActionID, 255))
		}
		switch {
		case len(block.Fields) > 10, len(block.Elements) > map[string]int{"context": 10, "actions": 25}[block.Type],
			len(block.BlockID) > 255, block.Element.MaxLength > 3000, slices.ContainsFunc(block.Elements, badButton),
			block.Type == "section" && block.Text == nil && len(block.Fields) == 0:
			return false
		}
	}
	return len(blocks) <= most && !slices.ContainsFunc(blocks.texts(), func(text limited) bool { return !within(text.Text.Text, text.most) })
}

// validMessage adds a limit on the whole that Slack does not document, and that its users have met at about 13,200 characters.
func (blocks Blocks) validMessage() bool { return blocks.valid(50) && len(blocks.String()) <= 13_000 }

func (v View) valid() bool {
	hasInput := slices.ContainsFunc(v.Blocks, func(block Block) bool { return block.Type == "input" })
	submits := v.Submit != nil && within(v.Submit.Text, 24)
	return v.Blocks.valid(100) && within(v.Title.Text, 24) && len(v.Metadata) <= 3000 && (submits || (!hasInput && v.Submit == nil))
}
