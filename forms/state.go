package forms

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
)

// StateField names the hidden field that holds the State which a form's page showed.
const StateField = "form_state"

// State describes what a form changes. Keys and values are words for people, as in "the roles": "admin, reviewer".
// A missing key equals an empty value.
type State map[string]string

// Encode returns the value of StateField.
func (s State) Encode() string {
	values := url.Values{}
	for name, value := range s {
		values.Set(name, value)
	}
	return values.Encode()
}

// StateOf returns the state that a posted form's page showed, or nil if the form does not say.
func StateOf(form url.Values) State {
	if !form.Has(StateField) {
		return nil
	}
	values, _ := url.ParseQuery(form.Get(StateField)) // What cannot be read is missing, and so counts as changed.
	shown := State{}
	for name := range values {
		shown[name] = values.Get(name)
	}
	return shown
}

// Require returns a problem that says what has changed, unless every entry of current is as the page showed it.
// Call it inside the transaction that makes the change. A nil State comes from no page, and is never stale.
func (s State) Require(current State) error {
	if s == nil {
		return nil
	}
	var changes []string
	for _, name := range slices.Sorted(maps.Keys(current)) {
		if s[name] != current[name] {
			changes = append(changes, fmt.Sprintf("%s went from %s to %s", name, quoted(s[name]), quoted(current[name])))
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return api.Problemf(api.ProblemDigestMismatch,
		"Nothing was changed, because the page was out of date: %s. If you still want this, send it again.", strings.Join(changes, "; "))
}

func quoted(value string) string {
	if value == "" {
		return "none"
	}
	return "“" + value + "”"
}
