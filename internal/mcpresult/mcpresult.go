// Package mcpresult holds the result of an MCP tool as it was sent, and gives it as text to those who take nothing else.
package mcpresult

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
)

// Result is what a tool returned. Its values are valid JSON.
type Result struct {
	Content    []Piece        `json:"content"`
	Structured jsontext.Value `json:"structuredContent,omitzero"`
}

// Piece is one item of a result's content, such as a text, an image or a resource.
type Piece struct {
	Type string `json:"type"`
	// Text is set if the Type is "text".
	Text *string `json:"text,omitzero"`
	// Rest is an object of its other members, or empty.
	Rest jsontext.Value `json:",embed"`
}

// TextPiece returns a piece of plain text.
func TextPiece(text string) Piece { return Piece{Type: "text", Text: &text} }

// PieceOf reads an item of content. One that an MCP client would refuse, and the whole result with it, becomes the text of its JSON.
func PieceOf(item jsontext.Value) Piece {
	var piece Piece
	if json.Unmarshal(item, &piece) != nil || !piece.wellFormed() {
		return TextPiece(string(item))
	}
	return piece
}

// encoded is a JSON string that must be base64, in one line or many.
type encoded struct{}

func (*encoded) UnmarshalText(text []byte) error {
	_, err := base64.StdEncoding.AppendDecode(nil, text)
	return err
}

func (p Piece) wellFormed() bool {
	if p.Type == "text" || p.Text != nil {
		return p.Type == "text" && p.Text != nil
	}
	var has struct {
		Data     *encoded `json:"data"`
		MIMEType *string  `json:"mimeType"`
		URI      *string  `json:"uri"`
		Name     *string  `json:"name"`
		Resource struct {
			URI  *string  `json:"uri"`
			Text *string  `json:"text"`
			Blob *encoded `json:"blob"`
		} `json:"resource"`
	}
	if json.Unmarshal(p.Rest, &has) != nil {
		return false
	}
	switch p.Type {
	case "image", "audio":
		return has.Data != nil && has.MIMEType != nil
	case "resource":
		return has.Resource.URI != nil && (has.Resource.Text != nil || has.Resource.Blob != nil)
	case "resource_link":
		return has.URI != nil && has.Name != nil
	}
	return false
}

// JSON returns the piece as MCP writes it.
func (p Piece) JSON() jsontext.Value { return marshal(p) }

// JSON returns the result as MCP writes it, which is how it is stored.
func (r Result) JSON() jsontext.Value { return marshal(r) }

func marshal[T Piece | Result](value T) jsontext.Value {
	// A text may have been cut in the middle of a character. Only a mask can make two names the same.
	text, _ := json.Marshal(value, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	return text
}

// Parse reads a stored result. What is none is taken as its text, so that tampering makes no action unreadable.
func Parse(stored []byte) Result {
	var r Result
	if json.Unmarshal(stored, &r) != nil {
		return Result{Content: []Piece{TextPiece(string(stored))}}
	}
	return r
}

// Plain reports whether the result's Text says all of it.
func (r Result) Plain() bool {
	if len(r.Structured) > 0 || len(r.Content) > 1 {
		return false
	}
	return len(r.Content) == 0 || (r.Content[0].Text != nil && len(r.Content[0].Rest) == 0)
}

// Text has a line for each piece of content: its text, or else its JSON. With no content, it is the structured content.
func (r Result) Text() []byte {
	if len(r.Content) == 0 {
		return r.Structured
	}
	lines := make([][]byte, len(r.Content))
	for i, piece := range r.Content {
		if piece.Text != nil {
			lines[i] = []byte(*piece.Text)
		} else {
			lines[i] = piece.JSON()
		}
	}
	return bytes.Join(lines, []byte("\n"))
}

// Split returns the Text, and the structured content unless that only repeats the content.
// Most servers' does, either as it is or as the one member of an object.
func (r Result) Split() (text, structured []byte) {
	text = r.Text()
	if len(r.Content) == 0 || len(r.Structured) == 0 {
		return text, nil
	}
	var members map[string]jsontext.Value
	if json.Unmarshal(r.Structured, &members) == nil && len(members) == 1 {
		for _, only := range members {
			if r.sameAsContent(only, text) {
				return text, nil
			}
		}
	}
	if r.sameAsContent(r.Structured, text) {
		return text, nil
	}
	return text, r.Structured
}

func (r Result) sameAsContent(value jsontext.Value, text []byte) bool {
	if unquoted, err := jsontext.AppendUnquote(nil, value); err == nil {
		return bytes.Equal(unquoted, text)
	}
	return sameJSON(value, text) || (len(r.Content) == 1 && sameJSON(value, slices.Concat([]byte("["), r.Content[0].JSON(), []byte("]"))))
}

func sameJSON(a, b []byte) bool {
	second, err := canon.Parse(b)
	if err != nil {
		return false
	}
	first, _ := canon.Parse(a)
	return bytes.Equal(first, second)
}

// Rewrite returns a copy with each piece's text passed through text, and every other string, name and number through other.
func (r Result) Rewrite(text, other func(string) string) Result {
	rewrite := func(value jsontext.Value) jsontext.Value {
		if len(value) == 0 {
			return nil
		}
		changed, _ := canon.Rewrite(value, true, other) // If two names have become one, the value is dropped.
		return changed
	}
	changed := Result{Content: slices.Clone(r.Content), Structured: rewrite(r.Structured)}
	for i, piece := range r.Content {
		if piece.Text != nil {
			changed.Content[i].Text = new(text(*piece.Text))
		}
		changed.Content[i].Rest = rewrite(piece.Rest)
	}
	return changed
}

// InBase64 passes what a string encodes through change, if the whole string is base64.
func InBase64(text string, change func([]byte) []byte) string {
	if text == "" || !isBase64(text[0]) || len(text)%4 != 0 {
		return text
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return text
	}
	if changed := change(data); !bytes.Equal(changed, data) {
		return base64.StdEncoding.EncodeToString(changed)
	}
	return text
}

// leastData is the shortest run of base64 that no one would read. Keys and signatures are shorter.
const leastData = 1024

// WithoutData puts a note in the place of each long run of base64. The note's digest is that of the run's text.
func WithoutData(text string) string {
	var out strings.Builder
	copied := 0
	for start := 0; start+leastData <= len(text); {
		end := start
		for end < len(text) && isBase64(text[end]) {
			end++
		}
		if end-start >= leastData {
			out.WriteString(text[copied:start])
			fmt.Fprintf(&out, "[%.1f KiB of data, %s]", float64(end-start)*3/4/1024, canon.DigestBytes([]byte(text[start:end])))
			copied = end
		}
		start = end + 1
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

func isBase64(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '/' <= c && c <= '9' || c == '+' || c == '='
}
