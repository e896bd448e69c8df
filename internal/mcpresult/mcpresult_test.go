package mcpresult_test

import (
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/internal/testenv"
)

func TestStructuredContentIsGivenBesideTheTextOnlyIfItSaysMore(t *testing.T) {
	t.Parallel()
	const text, image = `{"type":"text","text":"{\"b\": 2, \"a\": 1}"}`, `{"type":"image","data":"AAAA","mimeType":"image/png"}`
	for _, c := range []struct {
		content, structured string
		saysMore            bool
	}{
		{text, `{"a":1,"b":2}`, false},
		{text, `{"result":{"a":1,"b":2}}`, false},
		{text, `{"content":"{\"b\": 2, \"a\": 1}"}`, false},
		{image, `{"content":[` + image + `]}`, false},
		{"", `{"a":1}`, false},
		{text, `{"a":1,"b":3}`, true},
		{text, `{"result":{"a":1,"b":2},"next":"c"}`, true},
		{image, `{"content":"a cat"}`, true},
	} {
		_, structured := mcpresult.Parse([]byte(`{"content":[` + c.content + `],"structuredContent":` + c.structured + `}`)).Split()
		testenv.Equal(t, []any{c.structured, string(structured) == c.structured}, []any{c.structured, c.saysMore})
	}
}

func TestOnlyALongRunOfBase64IsLeftOut(t *testing.T) {
	t.Parallel()
	short := strings.Repeat("Ab1/", 255) + " "
	testenv.Equal(t, mcpresult.WithoutData(short+short), short+short)
	left := mcpresult.WithoutData(short + "data:image/png;base64," + strings.Repeat("Ab1+", 1024) + " end")
	testenv.Contains(t, left, short+"data:image/png;base64,[3.0 KiB of data, sha256:", "] end")
	testenv.Lacks(t, left, "Ab1+")
}
