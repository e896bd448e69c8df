package bloom_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twokey/twokey/internal/bloom"
)

func TestAFilterPassesAllThatItHoldsAndLittleElse(t *testing.T) {
	t.Parallel()
	const word = "größe:#1042/a_b"
	var b bloom.Builder
	b.AddText("refund\u00a0" + word + " ok")
	for i := range 4000 {
		b.Add(bloom.Name(fmt.Sprint("present ", i)))
	}
	parts := b.Parts()
	fails := func(key bloom.Key) bool { return !key.In(parts[key.Part()]) }

	for start := range len(word) {
		for end := start; end <= len(word); end++ {
			if slices.ContainsFunc(bloom.NGrams(word[start:end]), fails) {
				t.Errorf("%q does not pass", word[start:end])
			}
		}
	}
	var strays int
	for i := range 4000 {
		if fails(bloom.Name(fmt.Sprint("present ", i))) {
			t.Errorf("name %d does not pass", i)
		}
		if !slices.ContainsFunc(bloom.NGrams(fmt.Sprint("no", i)), fails) {
			strays++
		}
	}
	if strays > 40 {
		t.Errorf("%d of 4000 absent words pass", strays)
	}
}
