package web

import (
	"strings"
	"testing"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

func rendered(t *testing.T, component templ.Component) string {
	t.Helper()
	html, err := templ.ToGoHTML(t.Context(), component)
	testenv.Must(t, err)
	return string(html)
}

func TestTextShowsWhatIsThere(t *testing.T) {
	t.Parallel()
	marks := strings.NewReplacer(`<span class="mark">`, "[", "</span>", "]", `<bdi dir="ltr">`, "", "</bdi>", "")
	for text, want := range map[string]string{
		"<b>a & b</b>":           "&lt;b&gt;a &amp; b&lt;/b&gt;",
		"pay \u202e001\u202c":    "pay [U+202E]001[U+202C]",
		"a\u200bb\u00a0c\x00\r":  "a[U+200B]b[U+00A0]c[U+0000][U+000D]",
		"\u3164\u2800\U000e0041": "[U+3164][U+2800][U+E0041]",
		"é 日本語\r\n\tשלום":        "é 日本語\n\tשלום",
	} {
		testenv.Equal(t, marks.Replace(rendered(t, Text(text))), want)
	}
}

func TestADocumentKeepsEveryDigitAndEveryField(t *testing.T) {
	t.Parallel()
	html := rendered(t, value(parseDocument([]byte(`{"id":9007199254740993,"rows":[{"a":""},{"b":[]}],"mixed":[1,{"deep":null}]}`))))
	testenv.Contains(t, html, "9007199254740993", "<table", `>""<`, ">[]<", ">deep<", ">null<")
	testenv.Contains(t, rendered(t, value(parseDocument([]byte("<h1>Bad gateway")))), "&lt;h1&gt;Bad gateway")
}

func TestDifferencesLeadWithChangedValues(t *testing.T) {
	t.Parallel()
	facts := func(minor int64, document string) *models.Revision {
		return &models.Revision{Arguments: []byte("{}"), Facts: calls.Facts{
			Amount:  &api.Amount{Minor: minor, Currency: "USD"},
			Targets: []calls.Target{{Name: "order", Document: []byte(document)}},
		}}
	}
	var got []string
	for _, d := range changeBetween(facts(100, `{"gone":1,"log":[],"same":1,"typed":5}`), facts(250, `{"log":["x"],"same":1,"typed":"5"}`)).fields {
		got = append(got, d.field)
	}
	testenv.Equal(t, got, []string{"Amount", "order.typed", "order.log[0]", "order.gone"})
}

func TestDurationsReadNaturally(t *testing.T) {
	t.Parallel()
	for length, want := range map[time.Duration]string{
		42 * time.Second: "42 s", 5 * time.Minute: "5 min", 221 * time.Minute: "3 h 41 min", 23 * time.Hour: "23 h", 72 * time.Hour: "3 d",
	} {
		testenv.Equal(t, formatDuration(length), want)
	}
}
