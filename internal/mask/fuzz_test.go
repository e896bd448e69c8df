package mask_test

import (
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/testenv"
)

var letters = regexp.MustCompile(`^[A-Za-z0-9]+$`)

// A value that is long enough to be told apart shows nowhere, and JSON stays JSON.
func FuzzMask(f *testing.F) {
	f.Add("4242 4242 4242", "card=", []byte(`{"a":["x4242 4242 4242",1e3]}`))
	f.Add(`pa"ss\wörd`, "%20", []byte(`{"a":`))
	f.Add("de89370400440532013000", "DE89 ", []byte(`"DE89 3704"`))
	f.Fuzz(func(t *testing.T, value, around string, document []byte) {
		if !utf8.ValidString(value) || !utf8.ValidString(around) {
			return
		}
		arguments := canon.Marshal(map[string]string{"card": value, "note": around + value + around})
		m := mask.New([]string{"card"}, arguments)
		if canon.Check(document, canon.MaxDepth) == nil {
			testenv.Must(t, canon.Check(m.Document(document), canon.MaxDepth))
		}
		var masked map[string]string
		testenv.Must(t, json.Unmarshal(m.Arguments(arguments), &masked))
		testenv.Equal(t, masked["card"], mask.Hidden)
		if len(value) >= 8 && !strings.Contains(value, "•") {
			escaped := url.QueryEscape(value)
			testenv.Lacks(t, masked["note"], value)
			if letters.MatchString(value) {
				regrouped := strings.Join(strings.Split(strings.ToUpper(value), ""), " - ")
				testenv.Equal(t, m.Text("("+regrouped+")"), "("+mask.Hidden+")")
			}
			testenv.Lacks(t, m.Text(around+value+around+escaped), value, escaped)
		}
	})
}
