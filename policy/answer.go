package policy

import (
	"errors"
	"math/big"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/policy/internal/expr"
)

// Reading says what to make of an answer. It is stored with the call, expressions
// and all, so a policy that is published later cannot change it.
type Reading struct {
	SucceededWhen string `json:"succeeded_when,omitzero"`
	FailedWhen    string `json:"failed_when,omitzero"`
	Output        string `json:"output,omitzero"`
	// ExpectsHTML is true if the tool answers a write with an HTML page, which otherwise proves nothing.
	ExpectsHTML bool `json:"expects_html,omitzero"`
	// Known holds what the expressions use of the action, by name: args, vars and so on.
	Known map[string]jsontext.Value `json:"known,omitempty"`
}

// Lookup is a read that can settle an unknown outcome.
type Lookup struct {
	// HTTP has holes for the idempotency key.
	HTTP    Request `json:"http"`
	Reading Reading `json:"reading"`
}

// Answer is what a server said to a call or a look-up.
type Answer struct {
	Status         int
	Body           []byte
	Truncated      bool
	IdempotencyKey string
}

// ErrUnreadable says that an expression could not be evaluated over an answer. It
// gives no cause, since that could quote what `output` is there to hold back.
var ErrUnreadable = errors.New("the expression could not be evaluated over the answer")

// Succeeded evaluates succeeded_when. With none, it is false.
func (r Reading) Succeeded(answer Answer) (bool, error) { return r.holds(r.SucceededWhen, answer) }

// Failed evaluates failed_when. With none, it is false.
func (r Reading) Failed(answer Answer) (bool, error) { return r.holds(r.FailedWhen, answer) }

// Pick evaluates output, which must be set.
func (r Reading) Pick(answer Answer) (jsontext.Value, error) {
	value, err := r.eval(r.Output, answer)
	if err != nil {
		return nil, ErrUnreadable
	}
	picked, err := expr.ToJSON(value)
	if err != nil {
		return nil, ErrUnreadable
	}
	return picked, nil
}

func (r Reading) holds(source string, answer Answer) (bool, error) {
	if source == "" {
		return false, nil
	}
	if value, err := r.eval(source, answer); err == nil {
		if truth, ok := value.Value().(bool); ok {
			return truth, nil
		}
	}
	return false, ErrUnreadable
}

func (r Reading) eval(source string, answer Answer) (expr.Value, error) {
	compiled, err := expr.Compile(source, expr.Options{Answer: true})
	if err != nil {
		return nil, err
	}
	bindings := answer.bindings()
	for name, value := range r.Known {
		if bindings[name], err = expr.FromJSON(value); err != nil {
			return nil, err
		}
	}
	return compiled.Eval(bindings)
}

// bindings leaves out a body that is cut off or is not JSON, so that even has(body.error) fails on it.
func (a Answer) bindings() expr.Bindings {
	bindings := expr.Bindings{
		expr.Status:         expr.Number(big.NewRat(int64(a.Status), 1)),
		expr.IdempotencyKey: expr.String(a.IdempotencyKey),
	}
	if a.Truncated {
		return bindings
	}
	bindings[expr.Text] = expr.String(string(a.Body))
	if len(a.Body) == 0 {
		a.Body = []byte("null")
	}
	if document, err := canon.Parse(a.Body); err == nil {
		if body, err := expr.FromJSON(document); err == nil {
			bindings[expr.Body] = body
		}
	}
	return bindings
}
