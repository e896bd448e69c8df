package models

import (
	"bytes"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"gorm.io/gorm"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
)

// An action's revisions, payloads and stored call each repeat its arguments and targets. A large one is stored once, and those
// hold a reference in its place: its digest between two bytes that JSON never has. Seals and digests cover the whole text,
// except that a stored call is sealed as it is stored. References are a stored format.

const (
	largeSize     = 16 << 10
	referenceMark = "\x01"
)

// LargeValue is one argument or target document. No two actions share one, so that each can be erased.
type LargeValue struct {
	Digest   string `gorm:"primaryKey"`
	ActionID string
	Body     []byte
}

// LargeValues returns those among the action's arguments and some targets.
func (a *Action) LargeValues(targets ...calls.Target) (large []LargeValue) {
	var arguments map[string]jsontext.Value
	if len(a.Arguments) >= largeSize {
		_ = json.Unmarshal(a.Arguments, &arguments) // What is no object has no values to find.
	}
	values := slices.Collect(maps.Values(arguments))
	for _, target := range targets {
		values = append(values, target.Document)
	}
	for _, value := range values {
		if len(value) >= largeSize {
			large = append(large, LargeValue{Digest: canon.DigestBytes(append([]byte(a.ID), value...)), ActionID: a.ID, Body: value})
		}
	}
	return large
}

// Pack puts references in the place of the large values in some JSON, and returns the values that it found.
func Pack(text []byte, large []LargeValue) (packed []byte, found []LargeValue) {
	for _, value := range large {
		// ReplaceAll would search twice.
		if between := slices.Collect(bytes.SplitSeq(text, value.Body)); len(between) > 1 {
			text, found = bytes.Join(between, []byte(referenceMark+value.Digest+referenceMark)), append(found, value)
		}
	}
	return text, found
}

// unpack undoes Pack. A value that is missing becomes null, which no seal or digest accepts.
func unpack(text []byte, find func(digests []string) ([]LargeValue, error)) ([]byte, error) {
	parts := bytes.Split(text, []byte(referenceMark))
	if len(parts) <= 1 {
		return text, nil
	}
	var digests []string
	for i := 1; i < len(parts); i += 2 {
		digests = append(digests, Storable(string(parts[i])))
	}
	large, err := find(digests)
	for i, digest := range digests {
		parts[2*i+1] = []byte("null")
		if at := slices.IndexFunc(large, func(value LargeValue) bool { return value.Digest == digest }); at >= 0 {
			parts[2*i+1] = large[at].Body
		}
	}
	return bytes.Join(parts, nil), err
}

func unpackStored(db *gorm.DB, text []byte) ([]byte, error) {
	return unpack(text, func(digests []string) ([]LargeValue, error) {
		return Rows[LargeValue](db, "FROM large_values WHERE digest IN ?", digests)
	})
}

// AfterFind has gorm give a payload whole.
func (p *Payload) AfterFind(db *gorm.DB) (err error) {
	p.Body, err = unpackStored(db, p.Body)
	return err
}

// AfterFind has gorm give a revision whole, with its Facts.
func (r *Revision) AfterFind(db *gorm.DB) (err error) {
	if r.Arguments, err = unpackStored(db, r.Arguments); err != nil {
		return err
	}
	facts, err := unpackStored(db, []byte(r.StoredFacts))
	if err != nil {
		return err
	}
	r.StoredFacts, r.Facts = "", calls.Facts{}
	return json.Unmarshal(facts, &r.Facts)
}

// StoreCall keeps the call that is about to be sent. Its large values are those in the action's own row.
func (a *Action) StoreCall(call calls.Call) {
	a.StoredCall, _ = Pack(canon.Marshal(call), a.LargeValues())
}

// Call returns the stored call, unless that is damaged or the arguments that it refers to have changed.
func (a *Action) Call() (call calls.Call, ok bool) {
	whole := true
	text, _ := unpack(a.StoredCall, func(digests []string) ([]LargeValue, error) {
		large := a.LargeValues()
		for _, digest := range digests {
			whole = whole && slices.ContainsFunc(large, func(value LargeValue) bool { return value.Digest == digest })
		}
		return large, nil
	})
	ok = whole && json.Unmarshal(text, &call) == nil
	return call, ok
}
