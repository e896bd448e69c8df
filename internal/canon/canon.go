// Package canon makes canonical JSON and digests of it.
//
// Canonical JSON is RFC 8785 with one departure: integers keep every digit,
// where the RFC would round two 64-bit ids to the same number.
package canon

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is how deeply objects and arrays may nest.
const MaxDepth = 64

// ErrTooDeep is returned for JSON that nests past the limit.
var ErrTooDeep = fmt.Errorf("nesting is deeper than %d levels", MaxDepth)

// Parse returns the canonical form of one JSON value. It refuses whatever two
// parsers could read differently: duplicate keys, invalid Unicode, numbers out of range.
func Parse(text []byte) (jsontext.Value, error) {
	if err := Check(text, MaxDepth); err != nil {
		return nil, err
	}
	value := jsontext.Value(bytes.Clone(text))
	if err := value.Canonicalize(jsontext.CanonicalizeRawInts(false)); err != nil {
		return nil, err
	}
	return value, nil
}

// Check reports why Parse would refuse text if it allowed maxDepth levels.
func Check(text []byte, maxDepth int) error {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text))
	for {
		token, err := decoder.ReadToken()
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("the JSON is empty or cut off")
		case err != nil:
			return errors.New(strings.TrimPrefix(err.Error(), "jsontext: "))
		case decoder.StackDepth() > maxDepth:
			return ErrTooDeep
		case token.Kind() == jsontext.KindNumber && !inRange(token.String()):
			return fmt.Errorf("number out of range within %q", decoder.StackPointer())
		case decoder.StackDepth() > 0:
			continue
		}
		if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
			return errors.New("more text follows the JSON value")
		}
		return nil
	}
}

// inRange reports whether a number neither overflows a float64 nor collapses to zero.
func inRange(number string) bool {
	value, err := strconv.ParseFloat(number, 64)
	mantissa, _, _ := strings.Cut(strings.ToLower(number), "e")
	return err == nil && (value != 0 || !strings.ContainsAny(mantissa, "123456789"))
}

// Marshal returns the canonical JSON of v. It panics if v has no JSON form, so
// raw JSON inside v must already have been checked.
func Marshal[T any](v T) jsontext.Value {
	text, err := json.Marshal(v, jsontext.AllowInvalidUTF8(true))
	value := jsontext.Value(text)
	if err == nil {
		err = value.Canonicalize(jsontext.CanonicalizeRawInts(false))
	}
	if err != nil {
		panic(fmt.Sprintf("canon: %T has no canonical form: %v", v, err))
	}
	return value
}

// Rewrite passes each string and number of valid JSON through change, and member names too if asked.
// A number that changes becomes a string. ok is false if two names become one.
func Rewrite(document jsontext.Value, names bool, change func(string) string) (_ jsontext.Value, ok bool) {
	var out bytes.Buffer
	decoder, encoder := jsontext.NewDecoder(bytes.NewBuffer(document)), jsontext.NewEncoder(&out)
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return bytes.TrimSpace(out.Bytes()), true
		}
		parent, read := decoder.StackIndex(decoder.StackDepth())
		isName := parent == jsontext.KindBeginObject && read%2 == 1
		if kind := token.Kind(); (kind == jsontext.KindString || kind == jsontext.KindNumber) && (names || !isName) {
			text := token.String()
			if changed := change(text); changed != text {
				token = jsontext.String(changed)
			}
		}
		if encoder.WriteToken(token) != nil {
			return nil, false
		}
	}
}

// Digest hashes the canonical JSON of v under a domain label, so that
// digests of different kinds can never stand in for each other.
func Digest[T any](label string, v T) string {
	return DigestBytes(append([]byte("twokey/"+label+"\n"), Marshal(v)...))
}

// DigestBytes returns the SHA-256 of data, written sha256:<hex>.
func DigestBytes(data []byte) string {
	sum := sha256.Sum256(data)
	return "sha256:" + hex.EncodeToString(sum[:])
}
