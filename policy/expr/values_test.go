package expr

import (
	"math/big"
	"testing"

	"cel.dev/cel-go/common/types"
	"pgregory.net/rapid"

	"github.com/twokey/twokey/internal/canon"
)

func TestANumberIsParsedAsItsExactValueWouldBe(t *testing.T) {
	t.Parallel()
	texts := rapid.StringMatching(`-?(0|[1-9][0-9]{0,21})(\.[0-9]{1,22})?([eE][+-]?[0-9]{1,2})?`)
	rapid.Check(t, func(t *rapid.T) {
		text := texts.Draw(t, "text")
		number, _ := new(big.Rat).SetString(text)
		got, err := parseNumber(text)
		if want := Number(number); err != nil || got.Type() != want.Type() || got.Equal(want) != types.True {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func TestAStringIsWrittenAsCanonWritesIt(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text") + "<\u2028" + string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
		got, err := ToJSON(String(text))
		if want := canon.Marshal(text); err != nil || string(got) != string(want) {
			t.Fatalf("got %s, %v; want %s", got, err, want)
		}
	})
}
