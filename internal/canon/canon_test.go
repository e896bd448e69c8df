package canon_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

func parse(t *testing.T, text string) string {
	t.Helper()
	value, err := canon.Parse([]byte(text))
	testenv.Must(t, err)
	return string(value)
}

func TestParseGivesOneFormThatIsItsOwn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ text, want string }{
		"space and key order":   {" {\"b\": [1, {\"d\":null,\"c\":true}],\n\"a\": 2} ", `{"a":2,"b":[1,{"c":true,"d":null}]}`},
		"keys in UTF-16 order":  {`{"\uff21":1,"\ud83d\udd11":2}`, `{"🔑":2,"Ａ":1}`},
		"integers above 2^53":   {`[9007199254740993,-9007199254740993]`, `[9007199254740993,-9007199254740993]`},
		"integers above 2^64":   {`123456789012345678901234567891`, `123456789012345678901234567891`},
		"negative zero":         {`[-0,-0.0,0e99,-0e-400]`, `[0,0,0,0]`},
		"fractions":             {`[1.0,12.50,1E2,0.0000001,0.30000000000000004]`, `[1,12.5,100,1e-7,0.30000000000000004]`},
		"exponents":             {`[1e20,1e21]`, `[100000000000000000000,1e+21]`},
		"only required escapes": {`"\u0041\/\u003c\u2028\u0000\u000a"`, "\"A/<\u2028\\u0000\\n\""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Equal(t, parse(t, c.text), c.want)
			testenv.Equal(t, parse(t, c.want), c.want)
		})
	}
}

func TestParseRefusesWhatParsersReadDifferently(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ text, cause string }{
		"nothing":                  {" ", "empty"},
		"cut off":                  {`{"a":[1,`, "cut off"},
		"a duplicate key":          {`{"x":{"a":1,"a":1}}`, "duplicate"},
		"a duplicate, escaped":     {`{"a":1,"\u0061":2}`, "duplicate"},
		"a lone high surrogate":    {`["\ud800 and more"]`, "surrogate"},
		"a lone low surrogate":     {`["\udc00 and more"]`, "surrogate"},
		"bad UTF-8":                {"\"\xff\"", "UTF-8"},
		"overflow":                 {`{"n":1e400}`, `out of range within "/n"`},
		"underflow":                {`1e-400`, "out of range"},
		"an integer of 400 digits": {strings.Repeat("9", 400), "out of range"},
		"NaN":                      {`[NaN]`, "invalid character"},
		"a second value":           {`{} {}`, "more text follows"},
		"trailing text":            {`{}]`, "more text follows"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			value, err := canon.Parse([]byte(c.text))
			if err == nil {
				t.Fatalf("accepted as %s", value)
			}
			testenv.Contains(t, err.Error(), c.cause)
		})
	}
}

func TestNestingStopsAt64Levels(t *testing.T) {
	t.Parallel()
	deepest := strings.Repeat(`{"a":[`, 32) + strings.Repeat("]}", 32)
	testenv.Equal(t, parse(t, deepest), deepest)
	_, err := canon.Parse([]byte("[" + deepest + "]"))
	testenv.ErrorIs(t, err, canon.ErrTooDeep)
	testenv.Must(t, canon.Check([]byte("["+deepest+"]"), 65))
}

func TestParseLeavesItsInputAlone(t *testing.T) {
	t.Parallel()
	text := []byte(`{"b": 1.0, "a": 2}`)
	_, err := canon.Parse(text)
	testenv.Must(t, err)
	testenv.Equal(t, string(text), `{"b": 1.0, "a": 2}`)
}

func TestParseMatchesTheRFC8785Vectors(t *testing.T) {
	t.Parallel()
	folder := testenv.Data(t, "jcs")
	for _, name := range []string{"arrays", "french", "structures", "unicode", "values", "weird"} {
		input, err := os.ReadFile(filepath.Join(folder, "input", name+".json"))
		testenv.Must(t, err)
		output, err := os.ReadFile(filepath.Join(folder, "output", name+".json"))
		testenv.Must(t, err)
		testenv.Equal(t, parse(t, string(input)), string(output))
	}
}

func TestMarshalIsCanonical(t *testing.T) {
	t.Parallel()
	value := struct {
		Text string         `json:"text"`
		Raw  jsontext.Value `json:"raw"`
		ID   uint64         `json:"id"`
	}{"<\xff>", jsontext.Value(`{"b": 1.50, "a": 0}`), 1<<64 - 1}
	testenv.Equal(t, string(canon.Marshal(value)), "{\"id\":18446744073709551615,\"raw\":{\"a\":0,\"b\":1.5},\"text\":\"<\ufffd>\"}")
}

// Digests are stored, so the recipe must not drift. This value is from:
//
//	printf 'twokey/action\n{"a":1,"b":2}' | sha256sum
func TestDigestIsPinned(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, canon.Digest("action", map[string]int{"b": 2, "a": 1}),
		"sha256:ef07269b02c8c0970f5aa8565fb45ce110eb2a26867d9ca089b0c2f01d5f2d4c")
}

func TestDigestsTellLabelsAndNeighbouringIDsApart(t *testing.T) {
	t.Parallel()
	const id = int64(1) << 53
	testenv.Lacks(t, canon.Digest("action", id), canon.Digest("target", id), canon.Digest("action", id+1))
}
