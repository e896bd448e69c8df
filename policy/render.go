package policy

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/policy/internal/expr"
)

func (s *scope) json(e *expression) (jsontext.Value, error) {
	value, err := s.eval(e)
	if err != nil {
		return nil, err
	}
	text, err := expr.ToJSON(value)
	if err != nil {
		return nil, e.failure(err.Error())
	}
	return text, nil
}

// placer makes a value, given as JSON, safe for the place that follows the text so far.
type placer func(soFar Text, e *expression, value jsontext.Value) (string, error)

func (s *scope) render(t *template, place placer) (Text, error) {
	var text Text
	for _, p := range t.pieces {
		part := Part{Literal: p.text, Secret: p.secret, Key: p.key}
		if p.value != nil {
			value, err := s.json(p.value)
			if err != nil {
				return nil, err
			}
			if part.Literal, err = place(text, p.value, value); err != nil {
				return nil, err
			}
		}
		text = text.with(part)
	}
	return text, nil
}

// prose renders text for people, or returns the fallback if there is no template.
func (s *scope) prose(t *template, fallback string) (string, error) {
	if t == nil {
		return fallback, nil
	}
	text, err := s.render(t, func(_ Text, _ *expression, value jsontext.Value) (string, error) { return plain(value), nil })
	return text.String(), err
}

// key renders a target's key. A null in it would make unrelated targets share one key.
func (s *scope) key(t *template) (string, error) {
	text, err := s.render(t, func(_ Text, e *expression, value jsontext.Value) (string, error) { return e.scalar(value) })
	return text.String(), err
}

func (s *scope) request(method string, address *template, headers []header) (Request, error) {
	request := Request{Method: method, Headers: map[string]Text{}}
	var err error
	if request.URL, err = s.render(address, placeInURL); err != nil {
		return Request{}, err
	}
	// Values that are harmless alone can still join up, as in /{{ a }}{{ b }}/ or /{{ name }}.{{ ext }}.
	if path, _, _ := strings.Cut(request.URL.String(), "?"); hasDotSegment(path) {
		return Request{}, refuse(api.CodeInvalidArguments, "The arguments would make the URL's path climb with . or ..")
	}
	for _, h := range headers {
		if request.Headers[h.name], err = s.render(h.value, placeInHeader); err != nil {
			return Request{}, err
		}
	}
	return request, nil
}

func placeInURL(soFar Text, e *expression, value jsontext.Value) (string, error) {
	text, err := e.scalar(value)
	if err != nil {
		return "", err
	}
	// Some servers decode %2F before they route, so escaping alone does not keep a value in its segment.
	if inPath := !strings.Contains(soFar.String(), "?"); inPath && (text == "" || hasDotSegment(text)) {
		return "", refuse(api.CodeInvalidArguments, "The value of %s, %q, cannot be part of a URL's path.", e.Source, text)
	}
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20"), nil
}

func hasDotSegment(path string) bool {
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' })
	return slices.Contains(segments, ".") || slices.Contains(segments, "..")
}

// placeInHeader percent-encodes all but printable ASCII, so a value stays on its line.
func placeInHeader(_ Text, e *expression, value jsontext.Value) (string, error) {
	text, err := e.scalar(value)
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || c == '%' {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String(), err
}

func (e *expression) scalar(value jsontext.Value) (string, error) {
	if kind := value.Kind(); kind == jsontext.KindNull || kind == jsontext.KindBeginArray || kind == jsontext.KindBeginObject {
		return "", e.failure(e.Source + " must give a string, a number or a boolean")
	}
	return plain(value), nil
}

// plain returns a JSON string's content, and any other value as its JSON.
func plain(value jsontext.Value) string {
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text)
	}
	return string(value)
}
