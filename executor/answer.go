package executor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/big"
	"mime"
	"net/http"
	"regexp"
	"strings"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/egress"
	"github.com/twokey/twokey/policy/calls"
	"github.com/twokey/twokey/policy/expr"
)

// interpret corrects what an answer's status alone would prove by what its body says, and applies the call's output.
func interpret(call calls.Call, sent egress.Answer, idempotencyKey string, result Result) Result {
	answer := reading{call.Reading, sent, idempotencyKey}
	if result.Outcome == Succeeded {
		switch failed, err := answer.holds(call.Reading.FailedWhen); {
		case !call.ReadOnly && !call.Reading.ExpectsHTML && isPage(sent):
			result.Outcome = Uncertain
			result.Cause += ", but with an HTML page, which may be a proxy's or a sign-in form"
		case err != nil:
			result.Outcome = Uncertain
			result.Cause += ", but failed_when could not be evaluated over its answer"
		case failed:
			result.Outcome = Refused
			result.Cause += ", and its answer reports an error"
		case !call.ReadOnly && sent.Status == http.StatusAccepted:
			if call.CanLookUp() {
				result.Outcome = Accepted
			}
			result.Code = api.CodeAccepted
			result.Cause += ", so the call was accepted and not confirmed"
		}
	}
	if call.Reading.Output == "" {
		return result
	}
	result.Reference = call.ReferenceIn(sent.Body)
	return answer.pick(result)
}

// LookUp asks the tool's own records what came of a call that has a look-up, and changes nothing.
// The outcome is Succeeded or Refused if they say so, and otherwise Uncertain.
func (e *Executor) LookUp(ctx context.Context, call calls.Call, idempotencyKey string) Result {
	ctx, cancel := context.WithTimeout(ctx, call.Timeout())
	defer cancel()
	if call.Stripe != nil {
		return e.lookUpRefund(ctx, *call.Stripe, idempotencyKey)
	}
	return e.lookUpHTTP(ctx, *call.Lookup, idempotencyKey)
}

func (e *Executor) lookUpHTTP(ctx context.Context, lookup calls.Lookup, idempotencyKey string) Result {
	sent, err := e.send(ctx, e.client.Read, lookup.HTTP.WithKey(idempotencyKey), http.Header{"Cache-Control": {"no-cache"}})
	if err != nil {
		return Result{Cause: describe(err)}
	}
	result := Result{
		Status: sent.Status, Cause: "its server answered " + statusLine(sent.Status), RetryAfter: egress.RetryAfter(sent.Header),
	}
	if outcomeOf(sent.Status) != Succeeded {
		return result // Not even a 404 proves anything: the record may be yet to appear.
	}
	answer := reading{lookup.Reading, sent, idempotencyKey}
	succeeded, err := answer.holds(lookup.Reading.SucceededWhen)
	failed, _ := answer.holds(lookup.Reading.FailedWhen) // What cannot be evaluated does not hold.
	switch {
	case err != nil:
		result.Cause = "succeeded_when could not be evaluated over its answer"
	case succeeded && failed:
		result.Cause = "both succeeded_when and failed_when hold"
	case succeeded:
		result.Outcome, result.Cause = Succeeded, "the tool's records show the call"
	case failed:
		result.Outcome, result.Cause = Refused, "the tool's records show that the call failed"
	default:
		result.Cause = "the tool's records do not show the call"
	}
	if result.Outcome == Uncertain || lookup.Reading.Output == "" {
		return result
	}
	return answer.pick(result)
}

// reading evaluates a call's expressions over one answer. Its errors
// are never shown, since they could quote what `output` is there to hold back.
type reading struct {
	calls.Reading
	answer         egress.Answer
	idempotencyKey string
}

// pick puts the value of `output` in the answer's place. If it has none, the outcome stands and the answer is withheld.
func (r reading) pick(result Result) Result {
	result.Output, result.Truncated = nil, false
	value, err := r.eval(r.Output)
	if err == nil {
		result.Output, err = expr.ToJSON(value)
	}
	if err != nil {
		result.Code = cmp.Or(result.Code, api.CodeOutputWithheld)
		result.Cause += "; the answer is withheld, since output could not be evaluated over it"
	}
	return result
}

// holds evaluates a condition. An empty one is false.
func (r reading) holds(source string) (bool, error) {
	if source == "" {
		return false, nil
	}
	value, err := r.eval(source)
	if err != nil {
		return false, err
	}
	truth, ok := value.Value().(bool)
	if !ok {
		return false, errors.New("the condition gives neither true nor false")
	}
	return truth, nil
}

func (r reading) eval(source string) (expr.Value, error) {
	compiled, err := expr.Compile(source, expr.Options{Answer: true})
	if err != nil {
		return nil, err
	}
	bindings := r.bindings()
	for name, value := range r.Known {
		if bindings[name], err = expr.FromJSON(value); err != nil {
			return nil, err
		}
	}
	return compiled.Eval(bindings)
}

// bindings leaves out a body that is cut off or is not JSON, so that even has(body.error) fails on it.
func (r reading) bindings() expr.Bindings {
	bindings := expr.Bindings{
		expr.Status:         expr.Number(big.NewRat(int64(r.answer.Status), 1)),
		expr.IdempotencyKey: expr.String(r.idempotencyKey),
	}
	if r.answer.Truncated {
		return bindings
	}
	text := r.answer.Body
	bindings[expr.Text] = expr.String(string(text))
	if len(text) == 0 {
		text = []byte("null")
	}
	if document, err := canon.Parse(text); err == nil {
		if body, err := expr.FromJSON(document); err == nil {
			bindings[expr.Body] = body
		}
	}
	return bindings
}

// preamble is what can come before a document's first tag: a byte order mark, space, an XML declaration and comments.
const preamble = `(?is)^(?:[\s\x{FEFF}]|<\?xml[^>]*>|<!--(?:[^-]|-[^-]|--+[^->])*--+>)*`

var (
	pageStartPattern     = regexp.MustCompile(preamble + `<(?:!doctype\s+html|html)[\s>]`)
	fragmentStartPattern = regexp.MustCompile(preamble + `<(?:head|body|title|meta|script|form|div|h1|p)[\s>]`)
	dataStartPattern     = regexp.MustCompile(`^[\s\x{FEFF}]*(?:[{\["]|<\?xml)`)
	tagPattern           = regexp.MustCompile(`(?i)</?[a-z][a-z0-9]*[\s/>]`)
)

// isPage reports whether an answer is HTML. Content-Type alone cannot say: PHP and Express label JSON
// and a bare "OK" as text/html by default, and some proxies give their own pages no label.
func isPage(answer egress.Answer) bool {
	label, _, _ := mime.ParseMediaType(answer.Header.Get("Content-Type"))
	switch {
	case pageStartPattern.Match(answer.Body):
		return true
	case label == "text/html", label == "application/xhtml+xml":
		// A body that cannot show itself to be something else, being cut off or not UTF-8, is taken at its label.
		return !dataStartPattern.Match(answer.Body) && (answer.Truncated || bytes.IndexByte(answer.Body, 0) >= 0 || tagPattern.Match(answer.Body))
	}
	return !strings.HasSuffix(label, "xml") && fragmentStartPattern.Match(answer.Body)
}
