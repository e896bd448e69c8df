package calls

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
)

// These name the values that are known only once a call starts. A request has holes for
// them, so reviewers approve where each will go.
const (
	IdempotencyKey = "idempotency_key"
	ApprovedBy     = "approved_by"
)

// NamesApprovers reports whether the request has a hole for those who approved it.
func (r Request) NamesApprovers() bool {
	for _, text := range r.Headers {
		if slices.ContainsFunc(text, func(part Part) bool { return part.Approvers }) {
			return true
		}
	}
	return slices.Contains(slices.Collect(maps.Values(r.AddToBody)), ApprovedBy)
}

// Filled returns the request with its holes filled in, but for the secrets. The key needs no escaping.
// It fails if the body has no room for a field that is to be added.
func (r Request) Filled(key string, approvers []string) (_ Request, err error) {
	escaped := make([]string, len(approvers))
	for i, approver := range approvers {
		escaped[i] = url.PathEscape(approver)
	}
	fill := func(text Text) (filled Text) {
		for _, part := range text {
			switch {
			case part.Key:
				part = Part{Literal: key}
			case part.Approvers:
				part = Part{Literal: strings.Join(escaped, ",")}
			}
			filled = filled.With(part)
		}
		return filled
	}
	headers := make(map[string]Text, len(r.Headers))
	for name, text := range r.Headers {
		headers[name] = fill(text)
	}
	r.URL, r.Headers = fill(r.URL), headers

	for _, field := range slices.Sorted(maps.Keys(r.AddToBody)) {
		path, value := strings.Split(field, "."), canon.Marshal(key)
		if r.AddToBody[field] == ApprovedBy {
			value = canon.Marshal(approvers)
		}
		if len(r.Body) == 0 {
			r.Form, err = withPairs(r.Form, path, value)
		} else if r.Body, err = withField(r.Body, path, value); err != nil {
			err = fmt.Errorf("the field %s of the body is Twokey's to set, and %w", field, err)
		}
		if err != nil {
			return Request{}, err
		}
	}
	return r, nil
}

func withPairs(form string, path []string, value jsontext.Value) (string, error) {
	object, _ := withField(jsontext.Value("{}"), path, value) // An empty object has room for anything.
	pairs, err := EncodeForm(object)
	return strings.Trim(form+"&"+pairs, "&"), err
}

// withField adds a value to an object, and the objects on the way to it.
func withField(object jsontext.Value, path []string, value jsontext.Value) (_ jsontext.Value, err error) {
	var fields map[string]jsontext.Value
	if object.Kind() != jsontext.KindBeginObject || json.Unmarshal(object, &fields) != nil {
		return nil, errors.New("what would hold it is not an object")
	}
	for name := range fields {
		// Some servers read names in any letter case, so another spelling could pose as ours.
		if strings.EqualFold(name, path[0]) && (name != path[0] || len(path) == 1) {
			return nil, fmt.Errorf("%q is in its place", name)
		}
	}
	if len(path) > 1 {
		inner, found := fields[path[0]]
		if !found {
			inner = jsontext.Value("{}")
		}
		if value, err = withField(inner, path[1:], value); err != nil {
			return nil, err
		}
	}
	fields[path[0]] = value
	return canon.Marshal(fields), nil
}
