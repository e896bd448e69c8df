package upstream

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/internal/mcpresult"
)

func (s Server) answerOf(status int, response *jsonrpc.Response) (Answer, error) {
	answer := Answer{Status: status}
	if failure, ok := errors.AsType[*jsonrpc.Error](response.Error); ok {
		answer.Error = &failure.Code
		answer.Output, answer.Truncated = s.start([]byte(failure.Message), egress.MaxAnswer), len(failure.Message) > egress.MaxAnswer
		return answer, nil
	}
	var sent result
	if json.Unmarshal(response.Result, &sent, lenient) != nil {
		return Answer{}, ErrUnreadable
	}
	if err := sent.check(response.Result); err != nil {
		return Answer{}, err
	}
	answer.Failed, answer.NeedsInput = sent.IsError, sent.Type == inputRequired
	kept, truncated := s.keep(sent)
	answer.Truncated, answer.Rich = truncated, !kept.Plain()
	if answer.Rich {
		answer.Output = kept.JSON()
	} else {
		answer.Output = kept.Text()
	}
	return answer, nil
}

// lenient keeps a flaw in a tool's output from hiding that the tool has answered.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// mended returns JSON that was read leniently as JavaScript reads it: bad Unicode is replaced, and the last of two names counts.
func mended(value jsontext.Value) jsontext.Value {
	if len(value) == 0 || value.IsValid() {
		return value
	}
	decoder := stdjson.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	var read any
	_ = decoder.Decode(&read) // It has been read once already.
	text, _ := stdjson.Marshal(read)
	return text
}

type result struct {
	Type       string           `json:"resultType"`
	IsError    bool             `json:"isError"`
	Content    []jsontext.Value `json:"content"`
	Structured jsontext.Value   `json:"structuredContent"`
}

// The types of result that are an end of the call. Before protocol 2026-07-28, results had none.
const (
	complete      = "complete"
	inputRequired = "input_required"
)

// check returns ErrUnreadable for a result that does not say how the call ended, such as the promise of a task.
func (r *result) check(text []byte) error {
	switch {
	case r.Type == inputRequired:
	case r.Type != "" && r.Type != complete:
		return fmt.Errorf("%w: its resultType is not one that Twokey knows", ErrUnreadable)
	case len(r.Content) == 0 && !hasResultField(text):
		return fmt.Errorf("%w: it has no content, structuredContent or isError", ErrUnreadable)
	}
	return nil
}

func hasResultField(text []byte) bool {
	var fields map[string]jsontext.Value
	_ = json.Unmarshal(text, &fields, lenient) // It has been read once already.
	if fields["task"] != nil {
		return false // The empty content beside it is no answer.
	}
	return fields["content"] != nil || fields["structuredContent"] != nil || fields["isError"] != nil
}

// keep returns as much of a result as fits, without its secrets. The content has the limit of
// a tool's output, and the structured content has it again, since it usually repeats the content.
func (s Server) keep(sent result) (kept mcpresult.Result, truncated bool) {
	room := egress.MaxAnswer
	for _, item := range sent.Content {
		if room <= 0 {
			truncated = true
			break
		}
		piece := mcpresult.PieceOf(mended(item))
		if len(piece.Rest) > room {
			piece, truncated = mcpresult.TextPiece(fmt.Sprintf("[Left out: %s content of %d bytes.]", piece.Type, len(item))), true
		}
		room -= len(piece.Rest)
		if piece.Text != nil {
			whole := *piece.Text
			piece.Text, truncated = new(string(s.start([]byte(whole), room))), truncated || len(whole) > room
			room -= len(whole)
		}
		kept.Content, room = append(kept.Content, piece), room-len("\n")
	}
	switch {
	case len(sent.Structured) > egress.MaxAnswer && len(kept.Content) == 0:
		kept.Content, truncated = []mcpresult.Piece{mcpresult.TextPiece(string(s.start(sent.Structured, egress.MaxAnswer)))}, true
	case len(sent.Structured) > egress.MaxAnswer:
		truncated = true
	case sent.Structured.Kind() != jsontext.KindNull:
		kept.Structured = mended(sent.Structured)
	}
	return kept.Rewrite(func(text string) string { return text }, s.redactValue), truncated
}

// redactValue takes the secrets out of one string or number, and out of the file that it may encode.
func (s Server) redactValue(value string) string {
	redact := func(text []byte) []byte { return s.Redact(text, false) }
	return mcpresult.InBase64(string(redact([]byte(value))), redact)
}
