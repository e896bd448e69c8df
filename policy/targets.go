package policy

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/internal/expr"
)

// Limits on what one action may read.
const (
	maxEach        = 100
	maxTargetBytes = 4 << 20
)

// ErrTargetNotFound is what a Reader returns for a target that does not exist.
var ErrTargetNotFound = errors.New("target not found")

// Reader is how an assessment looks at the world. Neither method changes anything.
type Reader interface {
	// Read fetches a target, or a hook's answer. Agents see its error, which must not quote the request.
	Read(ctx context.Context, request Request) (Document, error)
	// Inspect returns a *Refusal for a built-in call that must not run. For a
	// file that is to change, it returns a FileState with an ETag of the content.
	Inspect(ctx context.Context, call Call) (Document, error)
}

// Document is a target as its owner returned it.
type Document struct {
	// Body is canonical JSON.
	Body jsontext.Value
	ETag string
}

// Target is one document that an action depends on.
type Target struct {
	Name string `json:"name"`
	// Key is what the document is known by across actions and tools.
	Key string `json:"key"`
	// Lock is true if writes to the target take turns.
	Lock     bool           `json:"lock"`
	Document jsontext.Value `json:"document"`
	// Watched holds the value of each watch entry. It is nil if the whole document is watched.
	Watched map[string]jsontext.Value `json:"watched,omitzero"`
	// Source is a digest of the request that read it.
	Source string `json:"source"`

	etag string
}

// UnavailableError says that a target could not be read. It may be worth another try.
type UnavailableError struct {
	Target string
	// Rule is set if what could not be read is that rule's hook.
	Rule string
	Err  error
}

func (e *UnavailableError) Error() string {
	return fmt.Sprintf("the target %s could not be read: %v", e.Target, e.Err)
}

func (e *UnavailableError) Unwrap() error { return e.Err }

// readTargets reads the tool's targets in order, and binds each for the expressions that follow.
func (s *scope) readTargets(ctx context.Context, reader Reader) ([]Target, error) {
	if s.plan != nil {
		return s.inspect(ctx, reader)
	}
	var all []Target
	size := 0
	for _, t := range s.tool.targets {
		scopes, err := s.scopesOf(t)
		if err != nil {
			return nil, err
		}
		documents := make([]expr.Value, len(scopes))
		for i, inner := range scopes {
			var target Target
			if target, documents[i], err = inner.readTarget(ctx, t, forTarget(reader, t, i, len(scopes))); err != nil {
				return nil, err
			}
			if size += len(target.Document); size > maxTargetBytes {
				return nil, refuse(api.CodePolicyError, "The action's targets hold more than %d MiB together.", maxTargetBytes>>20)
			}
			all = append(all, target)
		}
		s.bind(t, documents)
	}
	return all, nil
}

func (s *scope) bind(t *target, documents []expr.Value) {
	if t.each != nil {
		s.targets[t.name] = expr.List(documents)
	} else if len(documents) == 1 {
		s.targets[t.name] = documents[0]
	}
}

// scopesOf returns one scope for each document of the target.
func (s *scope) scopesOf(t *target) ([]*scope, error) {
	if t.each == nil {
		return []*scope{s}, nil
	}
	list, err := s.eval(t.each)
	if err != nil {
		return nil, err
	}
	items, ok := expr.Items(list)
	switch {
	case !ok:
		return nil, t.each.failure("it gives " + expr.TypeName(list) + ", not a list")
	case len(items) > maxEach:
		return nil, t.each.failure(fmt.Sprintf("it lists %d items, and the limit is %d", len(items), maxEach))
	}
	scopes := make([]*scope, len(items))
	for i, item := range items {
		scopes[i] = s.with(expr.Item, item)
	}
	return scopes, nil
}

func (s *scope) readTarget(ctx context.Context, t *target, reader Reader) (Target, expr.Value, error) {
	request, err := s.targetRequest(t)
	if err != nil {
		return Target{}, nil, err
	}
	document, err := reader.Read(ctx, request)
	if errors.Is(err, ErrTargetNotFound) {
		return Target{}, nil, refuse(api.CodeTargetNotFound, "The %s that the arguments refer to does not exist.", t.name)
	}
	if err == nil && document.ETag == "" && s.tool.http.ifMatch == t.name {
		err = errors.New("it came without the ETag that if_match needs")
	}
	var value expr.Value
	if err == nil {
		value, err = expr.FromJSON(document.Body)
	}
	if err != nil {
		return Target{}, nil, &UnavailableError{Target: t.name, Err: err}
	}
	target := Target{Name: t.name, Key: request.URL.String(), Lock: t.lock, Document: document.Body, etag: document.ETag}
	target.Source = sourceOf(request)
	return target, value, s.withDocument(t.name, value).identify(t, &target)
}

func (s *scope) targetRequest(t *target) (Request, error) {
	if t.charge {
		return s.chargeRequest()
	}
	return s.request(http.MethodGet, t.url, t.headers)
}

// identify fills in the target's key and watched values.
func (s *scope) identify(t *target, target *Target) (err error) {
	if t.key != nil {
		if target.Key, err = s.key(t.key); err != nil {
			return err
		}
	}
	if len(t.watch) > 0 {
		target.Watched = map[string]jsontext.Value{}
	}
	for _, entry := range t.watch {
		if target.Watched[entry.Source], err = s.json(entry); err != nil {
			return err
		}
	}
	return nil
}

// State returns what of the target a change to which voids an approval.
func (t Target) State() jsontext.Value {
	if t.Watched == nil {
		return t.Document
	}
	return canon.Marshal(t.Watched)
}

func sourceOf(request Request) string { return canon.Digest("source", request) }

// Recall is a Reader that answers from targets read earlier, and fails for anything else.
// It is for previews: what it returns may be out of date, and its ETags are made up.
type Recall []Target

var errNotRecalled = errors.New("it has not been read before")

// Read implements Reader.
func (r Recall) Read(_ context.Context, request Request) (Document, error) {
	source := sourceOf(request)
	for _, target := range r {
		if target.Source == source {
			return Document{Body: target.Document, ETag: "recalled"}, nil
		}
	}
	return Document{}, errNotRecalled
}

// Inspect implements Reader.
func (Recall) Inspect(context.Context, Call) (Document, error) { return Document{}, errNotRecalled }
