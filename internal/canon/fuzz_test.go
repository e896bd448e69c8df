package canon_test

import (
	"bytes"
	"encoding/json"
	"math/big"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
)

// Another parser, such as a tool's, must read the same value in the canonical form as in the text.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"b": [1.0, -0, 1e21, 9007199254740993, 0.1e-6], "a": "\u00e9\ud83d\ude00\n"}`, `{"a":1,"a":2}`, `"\ud800"`, `1e999`, `[] x`, `-0.0`,
	} {
		f.Add([]byte(seed))
	}
	sameNumber := cmp.Comparer(func(a, b json.Number) bool {
		if !strings.ContainsAny(string(a+b), ".eE") {
			x, _ := new(big.Int).SetString(string(a), 10)
			y, _ := new(big.Int).SetString(string(b), 10)
			return x.Cmp(y) == 0
		}
		x, _ := a.Float64()
		y, _ := b.Float64()
		return x == y
	})
	read := func(t *testing.T, text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		testenv.Must(t, decoder.Decode(&value))
		return value
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		canonical, err := canon.Parse(text)
		if err != nil {
			return
		}
		testenv.True(t, json.Valid(text))
		testenv.Equal(t, cmp.Diff(read(t, text), read(t, canonical), sameNumber), "")
		again, err := canon.Parse(canonical)
		testenv.Must(t, err)
		testenv.Equal(t, string(again), string(canonical))
	})
}
