package policy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

type target struct {
	endpoint endpoint
	name     string
	each     *expression
	key      *template
	// watch is nil if the whole document is watched.
	watch []*expression
	lock  bool
	// charge marks the target of a Stripe tool, which has no URL.
	charge bool
}

func (t *tool) loadTarget(f yamltree.Field, from *service) *target {
	f.Only("name", "each", "service", "url", "headers", "key", "watch", "lock").Get("url").Required()
	loaded := &target{
		name:     f.Get("name").Required().Satisfying(identifierPattern.MatchString, identifierHint),
		each:     loadExpression(f.Get("each"), expr.Options{}),
		endpoint: loadEndpoint(f, from, templateOptions{hasItem: f.Get("each").Present()}),
		lock:     f.Get("lock").Bool(true),
	}
	loaded.loadIdentity(f)
	if t.targetIndex(loaded.name) >= 0 {
		f.Get("name").Fail("another target has this name")
	}
	return loaded
}

func (t *target) loadIdentity(f yamltree.Field) {
	hasItem := f.Get("each").Present()
	t.key = loadTemplate(f.Get("key"), templateOptions{hasItem: hasItem})
	if watch := f.Get("watch"); watch.Present() {
		t.watch = []*expression{}
		if watch.Node.Kind == yamltree.Null {
			watch.Fail("has no value; write [] to watch nothing, or leave it out to watch the whole document")
		}
	}
	for _, item := range f.Get("watch").Items() {
		t.watch = append(t.watch, loadExpression(item, expr.Options{HasItem: hasItem, Watch: true}))
	}
}

// Limits on what one action may read.
const (
	maxEach        = 100
	maxTargetBytes = 4 << 20
)

// Reader is how an assessment looks at the world. Neither method changes anything.
type Reader interface {
	// Read fetches a target, or a hook's answer. Agents see its error, which must not quote the request.
	Read(ctx context.Context, request calls.Request) (calls.Document, error)
	// Inspect returns a *calls.Refusal for a built-in call that must not run. For a
	// file that is to change, it returns a FileState with an ETag of the content.
	Inspect(ctx context.Context, call calls.Call) (calls.Document, error)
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
func (s *scope) readTargets(ctx context.Context, reader Reader) ([]calls.Target, error) {
	if s.plan != nil {
		return s.inspect(ctx, reader)
	}
	var all []calls.Target
	size := 0
	for _, t := range s.tool.targets {
		scopes, err := s.scopesOf(t)
		if err != nil {
			return nil, err
		}
		documents := make([]expr.Value, len(scopes))
		for i, inner := range scopes {
			var target calls.Target
			if target, documents[i], err = inner.readTarget(ctx, reader, t, i, len(scopes)); err != nil {
				return nil, err
			}
			if size += len(target.Document); size > maxTargetBytes {
				return nil, calls.Refusef(api.CodePolicyError, "The action's targets hold more than %d MiB together.", maxTargetBytes>>20)
			}
			all = append(all, target)
		}
		s.bind(t, documents)
	}
	return all, nil
}

func (s *scope) bind(t *target, documents []expr.Value) {
	if t.each != nil {
		s.setTarget(t.name, expr.List(documents))
	} else if len(documents) == 1 {
		s.setTarget(t.name, documents[0])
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

// readTarget reads document i of a target's n.
func (s *scope) readTarget(ctx context.Context, reader Reader, t *target, i, n int) (calls.Target, expr.Value, error) {
	request, err := s.targetRequest(t)
	if err != nil {
		return calls.Target{}, nil, err
	}
	document, err := readDocument(ctx, reader, request, t, i, n)
	if errors.Is(err, calls.ErrTargetNotFound) {
		return calls.Target{}, nil, s.notFound(t, i)
	}
	if err == nil && document.ETag == "" && s.tool.http.ifMatch == t.name {
		err = errors.New("it came without the ETag that if_match needs")
	}
	var value expr.Value
	if err == nil {
		value, err = expr.FromJSON(document.Body)
	}
	if err != nil {
		return calls.Target{}, nil, &UnavailableError{Target: t.name, Err: err}
	}
	target := calls.Target{Name: t.name, Key: request.URL.String(), Lock: t.lock, Document: document.Body, Source: sourceOf(request)}
	if s.tool.http.ifMatch == t.name {
		s.etag = document.ETag
	}
	return target, value, s.withDocument(t.name, value).identify(t, &target)
}

// maxItemShown is in bytes. A longer item is left out and not cut, since a mask would miss part of a value.
const maxItemShown = 200

// notFound is the refusal for document i of a target. It shows the agent no list or object out of another target.
func (s *scope) notFound(t *target, i int) error {
	if t.each == nil {
		return calls.Refusef(api.CodeTargetNotFound, "The %s that the arguments refer to does not exist.", t.name)
	}
	item, err := expr.ToJSON(s.names[expr.Item])
	nested := item.Kind() == jsontext.KindBeginObject || item.Kind() == jsontext.KindBeginArray
	if err != nil || len(item) > maxItemShown || (nested && s.tool.readsTargets(t.each)) {
		return calls.Refusef(api.CodeTargetNotFound, "Item %d of %s does not exist.", i+1, t.name)
	}
	return calls.Refusef(api.CodeTargetNotFound, "Item %d of %s, %s, does not exist.", i+1, t.name, item)
}

func (s *scope) targetRequest(t *target) (calls.Request, error) {
	if !t.charge {
		return s.request(http.MethodGet, t.endpoint)
	}
	arguments, err := s.refundArguments()
	charge := &calls.StripeCharge{Account: s.tool.stripe.account, Charge: arguments.Charge, PaymentIntent: arguments.PaymentIntent}
	return calls.Request{Stripe: charge}, err
}

// identify fills in the target's key and watched values.
func (s *scope) identify(t *target, target *calls.Target) (err error) {
	if t.key != nil {
		if target.Key, err = s.key(t.key); err != nil {
			return err
		}
	}
	if t.watch != nil {
		target.Watched = map[string]jsontext.Value{}
	}
	for _, entry := range t.watch {
		if target.Watched[entry.Source], err = s.json(entry); err != nil {
			return err
		}
	}
	return nil
}

func sourceOf(request calls.Request) string { return canon.Digest("source", request) }

// Recall is a Reader that answers from targets read earlier, and fails for anything else.
// It is for previews: what it returns may be out of date, and its ETags are made up.
type Recall []calls.Target

var errNotRecalled = errors.New("it has not been read before")

// Read implements Reader.
func (r Recall) Read(_ context.Context, request calls.Request) (calls.Document, error) {
	source := sourceOf(request)
	for _, target := range r {
		if target.Source == source {
			return calls.Document{Body: target.Document, ETag: "recalled"}, nil
		}
	}
	return calls.Document{}, errNotRecalled
}

// Inspect implements Reader.
func (Recall) Inspect(context.Context, calls.Call) (calls.Document, error) {
	return calls.Document{}, errNotRecalled
}

// Stored is a Reader that answers from an action's stored facts, which are nil if it has none.
type Stored struct{ Facts *calls.Facts }

// Read implements Reader.
func (s Stored) Read(ctx context.Context, request calls.Request) (calls.Document, error) {
	if s.Facts == nil {
		return calls.Document{}, errNotRecalled
	}
	return Recall(s.Facts.Targets).Read(ctx, request)
}

// Inspect implements Reader. A call that has facts got past the worker's own look at the disk or the address.
func (s Stored) Inspect(_ context.Context, call calls.Call) (calls.Document, error) {
	switch {
	case s.Facts == nil || !slices.Equal(s.Facts.Call.Workspace().Keys(), call.Workspace().Keys()):
		return calls.Document{}, errNotRecalled
	case len(s.Facts.Targets) > 0:
		return calls.Document{Body: s.Facts.Targets[0].Document}, nil
	}
	return calls.Document{}, nil
}
