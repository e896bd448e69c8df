package policy

import (
	"bytes"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

// patternTime is how long the patterns that backtrack may take in all, for one call's arguments.
const patternTime = time.Second

// schema is a compiled JSON Schema, for any number of goroutines.
type schema struct {
	// outline is what the schema says. It is for reading only, unless copies is nil.
	outline *jsonschema.Schema
	// copies holds a *validator for each check under way, if a pattern backtracks.
	copies *sync.Pool
}

// validator is a compiled schema whose backtracking patterns share a deadline.
type validator struct {
	*jsonschema.Schema
	backtracks bool
	deadline   time.Time
}

// compileSchema enforces every format but those that are named.
func compileSchema(text jsontext.Value, uncheckedFormats ...string) (*schema, error) {
	first, err := newValidator(text, uncheckedFormats)
	if err != nil {
		return nil, err
	}
	compiled := &schema{outline: first.Schema}
	if first.backtracks {
		compiled.copies = &sync.Pool{New: func() any {
			another, _ := newValidator(text, uncheckedFormats) // It has compiled once.
			return another
		}}
	}
	return compiled, nil
}

func newValidator(text jsontext.Value, uncheckedFormats []string) (*validator, error) {
	const location = "twokey:///schema"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	v, compiler := &validator{}, jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // A $ref reads no file and no URL.
	compiler.UseRegexpEngine(v.compilePattern)
	compiler.AssertFormat()
	for _, name := range uncheckedFormats {
		compiler.RegisterFormat(&jsonschema.Format{Name: name, Validate: func(any) error { return nil }})
	}
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	v.Schema, err = compiler.Compile(location)
	return v, err
}

// compilePattern leaves a pattern to Go's engine if that takes it, since it needs only linear time.
// The rest of ECMA-262, such as a lookahead or \u00e9, goes to an engine that backtracks.
func (v *validator) compilePattern(pattern string) (jsonschema.Regexp, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear, nil
	}
	compiled, err := regexp2.Compile(pattern, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil {
		return nil, err
	}
	// Once the schema is compiled, this is only asked whether an argument has the format "regex".
	if v.Schema == nil {
		v.backtracks = true
	}
	return backtracking{Regexp: compiled, deadline: &v.deadline}, nil
}

type backtracking struct {
	*regexp2.Regexp
	deadline *time.Time
}

// MatchString panics when the time is up. Neither answer would be safe, since a pattern can stand under `not`.
func (b backtracking) MatchString(text string) bool {
	if b.MatchTimeout = time.Until(*b.deadline); b.MatchTimeout > 0 {
		if matched, err := b.Regexp.MatchString(text); err == nil {
			return matched
		}
	}
	panic(slowPatternError{b.String()})
}

type slowPatternError struct{ pattern string }

func (e slowPatternError) Error() string {
	return fmt.Sprintf("matching the pattern %s takes too long", e.pattern)
}

// Validate returns a *jsonschema.ValidationError, a slowPatternError or nil.
func (s *schema) Validate(value any) (err error) {
	if s.copies == nil {
		return s.outline.Validate(value)
	}
	v, _ := s.copies.Get().(*validator)
	defer s.copies.Put(v)
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case slowPatternError:
			err = cause
		default:
			panic(cause)
		}
	}()
	v.deadline = time.Now().Add(patternTime)
	return v.Validate(value)
}
