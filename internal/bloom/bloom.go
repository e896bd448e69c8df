// Package bloom tells which texts a collection cannot hold, without the collection.
//
// Its Bloom filter holds the n-grams of words. It is stored in parts, and each key
// lies in one of them, so a question reads a small share of it. Stored filters depend on
// every number here: whoever changes one must have them all made again.
package bloom

import (
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// With these, about one key in 1,700 passes a filter that lacks it.
const (
	parts       = 256
	bytesPerKey = 2
	probes      = 8
)

// mostNGrams is how many n-grams of a word are asked for. Stored filters do not depend on it.
const mostNGrams = 5

// ngramLengths are in bytes, longest first. Among thousands of order numbers, only long n-grams are rare.
var ngramLengths = []int{6, 4, 3}

// Key is something that a filter may hold.
type Key uint64

// Name returns the key of a text that is only ever looked for whole.
func Name(name string) Key { return Key(xxhash.Sum64String("name " + name)) }

func ngram(text string) Key { return Key(xxhash.Sum64String(text)) }

// NGrams returns a few keys that a filter holds if the word occurs in one of its texts. A word under three bytes has none.
// They run from the word's end, where names such as order:1042 differ, to its start.
func NGrams(word string) []Key {
	for _, length := range ngramLengths {
		if last := len(word) - length; last >= 0 {
			ngrams := make([]Key, mostNGrams)
			for i := range ngrams {
				ngrams[i] = ngram(word[last-last*i/(mostNGrams-1):][:length])
			}
			return slices.Compact(ngrams)
		}
	}
	return nil
}

// Part returns the number of the part that decides on the key.
func (k Key) Part() int { return int(k % parts) }

// In reports whether the key may be in its part of a filter. False is certain.
func (k Key) In(part []byte) bool {
	if len(part) == 0 {
		return false
	}
	for probe := range probes {
		if index, mask := k.bit(probe, len(part)); part[index]&mask == 0 {
			return false
		}
	}
	return true
}

func (k Key) bit(probe, size int) (index uint64, mask byte) {
	n := (uint64(k>>8) + uint64(probe)*uint64(k>>36|1)) % uint64(size*8)
	return n / 8, 1 << (n % 8)
}

// Builder gathers what a filter is to hold. Its zero value is empty.
type Builder struct {
	keys  [parts][]Key
	words map[string]bool
}

// Add adds a key.
func (b *Builder) Add(key Key) { b.keys[key.Part()] = append(b.keys[key.Part()], key) }

// AddText adds the n-grams of everything that occurs within one of a text's words.
func (b *Builder) AddText(text string) {
	if b.words == nil {
		b.words = map[string]bool{}
	}
	for word := range strings.FieldsSeq(text) {
		if b.words[word] {
			continue
		}
		b.words[word] = true
		for _, length := range ngramLengths {
			for start := 0; start+length <= len(word); start++ {
				b.Add(ngram(word[start : start+length]))
			}
		}
	}
}

// Parts returns the filter by number, less the parts that are empty.
func (b *Builder) Parts() map[int][]byte {
	built := map[int][]byte{}
	for number, keys := range b.keys {
		if len(keys) == 0 {
			continue
		}
		slices.Sort(keys)
		keys = slices.Compact(keys)
		part := make([]byte, len(keys)*bytesPerKey)
		for _, key := range keys {
			for probe := range probes {
				index, mask := key.bit(probe, len(part))
				part[index] |= mask
			}
		}
		b.keys[number], built[number] = keys, part
	}
	return built
}
