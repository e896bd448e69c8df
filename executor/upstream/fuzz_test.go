package upstream

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/twokey/twokey/internal/testenv"
)

// A reply is unreadable, or says what another parser finds in it.
func FuzzAnswer(f *testing.F) {
	for _, seed := range []string{
		`{"content":[{"type":"text","text":"done"},{"type":"image"}]}`, `{"isError":true,"content":[]}`, `{"isError":"yes"}`,
		`{}`, `{"resultType":"task","content":[]}`,
		`{"resultType":"input_required"}`, `{"structuredContent":{"id":9007199254740993}}`, `null`, "{\"content\":[\"\xff\"]}",
	} {
		f.Add([]byte(seed))
	}
	server := Server{Redact: func(text []byte, _ bool) []byte { return text }}
	f.Fuzz(func(t *testing.T, reply []byte) {
		answer, err := server.answerOf(0, &jsonrpc.Response{Result: reply})
		if errors.Is(err, ErrUnreadable) {
			return
		}
		var fields map[string]json.RawMessage
		testenv.Must(t, errors.Join(err, json.Unmarshal(reply, &fields)))
		var kind string
		_ = json.Unmarshal(fields["resultType"], &kind) // It is usually absent.
		testenv.True(t, fields != nil)
		testenv.True(t, kind == "" || kind == "complete" || kind == "input_required")
		testenv.Equal(t, answer.Failed, string(fields["isError"]) == "true")
		testenv.Equal(t, answer.NeedsInput, kind == "input_required")
	})
}
