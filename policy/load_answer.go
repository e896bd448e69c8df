package policy

import (
	"net/http"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/policy/internal/expr"
)

// reading is a Reading as the file gives it.
type reading struct {
	succeededWhen, failedWhen, output *expression
	expectsHTML                       bool
}

// lookup is a tool's `reconcile`.
type lookup struct {
	url     *template
	headers []header
	reading reading
}

func loadReading(f field) reading {
	condition := expr.Options{Answer: true, Condition: true}
	return reading{
		succeededWhen: f.get("succeeded_when").expression(condition),
		failedWhen:    f.get("failed_when").expression(condition),
		output:        f.get("output").expression(expr.Options{Answer: true}),
		expectsHTML:   f.get("expects_html").flag(false),
	}
}

func (t *tool) loadLookup(f field) *lookup {
	if !f.present() {
		return nil
	}
	f.only("url", "headers", "succeeded_when", "failed_when", "output").get("succeeded_when").required()
	if len(t.effects) > 0 && t.readOnly() {
		f.fail("applies only to a tool that writes or mutates, since a read is never unknown")
	}
	options := templateOptions{hasKey: true}
	return &lookup{url: f.get("url").required().urlWith(options), headers: loadHeadersWith(f.get("headers"), options), reading: loadReading(f)}
}

func (r reading) expressions() []*expression {
	return slices.DeleteFunc([]*expression{r.succeededWhen, r.failedWhen, r.output}, func(e *expression) bool { return e == nil })
}

func (l *lookup) expressions() []*expression {
	if l == nil {
		return nil
	}
	return slices.Concat(l.url.expressions(), headerExpressions(l.headers), l.reading.expressions())
}

func (s *scope) lookup(l *lookup) (_ *Lookup, err error) {
	if l == nil {
		return nil, nil
	}
	var built Lookup
	if built.HTTP, err = s.request(http.MethodGet, l.url, l.headers); err != nil {
		return nil, err
	}
	built.Reading, err = s.reading(l.reading)
	return &built, err
}

// reading works out now all that the expressions will need of the action.
func (s *scope) reading(r reading) (Reading, error) {
	built := Reading{
		SucceededWhen: r.succeededWhen.source(), FailedWhen: r.failedWhen.source(), Output: r.output.source(),
		ExpectsHTML: r.expectsHTML,
	}
	for _, e := range r.expressions() {
		bindings, err := s.bindings(e)
		if err != nil {
			return Reading{}, err
		}
		for _, name := range e.Names {
			if bindings[name] == nil {
				continue // It comes with the answer.
			}
			if built.Known == nil {
				built.Known = map[string]jsontext.Value{}
			}
			if built.Known[name], err = expr.ToJSON(bindings[name]); err != nil {
				return Reading{}, e.failure(err.Error())
			}
		}
	}
	return built, nil
}

func (e *expression) source() string {
	if e == nil {
		return ""
	}
	return e.Source
}
