package web

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy"
)

// fieldKind says how a field of the edit form is read. The field's name is its kind, a dot and its argument.
type fieldKind string

const (
	textField   fieldKind = "text"
	numberField fieldKind = "number"
	amountField fieldKind = "amount"
	// linesField is a list of strings, one to a line.
	linesField fieldKind = "lines"
	// jsonField is a choice, or a value that no other field could send back unaltered.
	jsonField fieldKind = "json"
)

type editField struct {
	kind                         fieldKind
	argument, hint, about, value string
	// inputType is empty for a textarea or a select.
	inputType string
	choices   []editChoice
}

type editChoice struct{ value, label string }

func (f editField) name() string { return string(f.kind) + "." + f.argument }

func (f editField) inputMode() string {
	if f.kind == amountField {
		return "decimal"
	}
	return "text" // A phone's number pad may have no minus sign.
}

func argumentsOf(a *models.Action) (arguments map[string]jsontext.Value) {
	_ = json.Unmarshal(a.Arguments, &arguments) // Arguments that were tampered with cannot be edited.
	return arguments
}

func (v CardView) editFields() []editField {
	arguments := argumentsOf(v.Action)
	fields := make([]editField, len(v.Editable))
	for i, argument := range v.Editable {
		fields[i] = fieldFor(argument, arguments[argument.Name], v.Action.Amount())
		// A refused form brings back what was typed, but never a value that a colleague has changed since.
		if name := fields[i].name(); v.Refusal.Form.Has(name) && slices.Contains(v.Refusal.Form["edit_key"], v.editKey(fields[i])) {
			fields[i].value = v.Refusal.Form.Get(name)
		}
	}
	return fields
}

// editKey names a field together with the value that it starts from.
func (v CardView) editKey(f editField) string {
	return "edit-" + canon.Digest("edit field", map[string]string{f.argument: string(argumentsOf(v.Action)[f.argument])})
}

// fieldFor goes by the argument's value where it has one, since a schema need not give a type. The value is nil if it is not set.
func fieldFor(argument policy.Argument, value jsontext.Value, amount *api.Amount) editField {
	f := editField{kind: jsonField, argument: argument.Name, about: argument.Description, value: string(value), hint: "As JSON"}
	is := func(types ...string) bool { return value == nil && slices.Contains(types, argument.Type) }
	var text string
	var lines []string
	switch kind := value.Kind(); {
	case argument.Choices != nil:
		f.hint, f.choices = "", choicesOf(value, argument.Choices...)
	case kind == jsontext.KindTrue, kind == jsontext.KindFalse, is("boolean"):
		f.hint, f.choices = "", choicesOf(value, jsontext.Value("true"), jsontext.Value("false"))
	case argument.IsAmount && amount != nil:
		f.kind, f.inputType, f.hint = amountField, "text", "In "+amount.Currency
		if value != nil {
			f.value = money.Plain(*amount)
		}
	case kind == jsontext.KindNumber, is("number", "integer"):
		if f.kind, f.inputType, f.hint = numberField, "text", "A number"; argument.Type == "integer" {
			f.hint = "A whole number"
		}
	case is("string"), kind == jsontext.KindString && json.Unmarshal(value, &text) == nil && survivesTextarea(text):
		f.kind, f.value, f.hint, f.inputType = textField, text, "", inputTypeFor(text, argument.Format)
	case argument.Items == "string" && (value == nil || (kind == jsontext.KindBeginArray && json.Unmarshal(value, &lines) == nil && areLines(lines))):
		f.kind, f.value, f.hint = linesField, strings.Join(lines, "\n"), "One to a line"
	}
	if value == nil {
		f.hint = strings.TrimPrefix(f.hint+". Not set", ". ")
	}
	return f
}

func inputTypeFor(text, format string) string {
	const longLine = 60
	switch {
	case format == "date":
		return "date"
	case len(text) > longLine || strings.ContainsFunc(text, unicode.IsControl):
		return ""
	}
	return "text"
}

// survivesTextarea reports whether a browser sends the text back as it was, its line endings aside.
func survivesTextarea(text string) bool {
	altered := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
	return !strings.HasPrefix(text, "\n") && !strings.ContainsFunc(text, altered)
}

func areLines(items []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool {
		return item == "" || item != strings.TrimSpace(item) || strings.ContainsFunc(item, unicode.IsControl)
	})
}

func choicesOf(value jsontext.Value, offered ...jsontext.Value) (choices []editChoice) {
	if value == nil {
		choices = append(choices, editChoice{"", "Not set"})
	} else if !slices.ContainsFunc(offered, func(other jsontext.Value) bool { return string(other) == string(value) }) {
		offered = append([]jsontext.Value{value}, offered...) // Saving another field must not change this one.
	}
	for _, choice := range offered {
		label := map[jsontext.Kind]string{jsontext.KindTrue: "Yes", jsontext.KindFalse: "No"}[choice.Kind()]
		if label == "" {
			label = replaceHidden(parseDocument(choice).text, "‹U+%04X›")
		}
		if !parseDocument(choice).isLeaf() {
			label = string(choice)
		}
		choices = append(choices, editChoice{string(choice), label})
	}
	return choices
}

// EditedArguments reads the edit form of an action. An argument that was not set stays so while its field is empty.
func EditedArguments(form url.Values, a *models.Action) (jsontext.Value, error) {
	before, edited := argumentsOf(a), map[string]jsontext.Value{}
	for field := range form {
		kind, name, isArgument := strings.Cut(field, ".")
		text := strings.ReplaceAll(form.Get(field), "\r\n", "\n")
		if !isArgument || (before[name] == nil && strings.TrimSpace(text) == "") {
			continue
		}
		value, err := readField(fieldKind(kind), text, a.Currency)
		if err != nil {
			return nil, api.Problemf(api.ProblemInvalidArguments, "The edit was not made. For “%s”, %v.", name, err)
		}
		edited[name] = value
	}
	return canon.Marshal(edited), nil
}

func readField(kind fieldKind, text, currency string) (jsontext.Value, error) {
	switch kind {
	case textField:
		return canon.Marshal(text), nil
	case linesField:
		items := []string{}
		for line := range strings.Lines(text) {
			if item := strings.TrimSpace(line); item != "" {
				items = append(items, item)
			}
		}
		return canon.Marshal(items), nil
	}
	if text = strings.TrimSpace(text); text == "" {
		return nil, errors.New("a value is needed, since an edit cannot remove an argument")
	}
	if kind == amountField {
		major, err := money.ParseTypedIn(text, currency)
		if err != nil {
			return nil, err
		}
		return canon.Parse([]byte(money.Decimal(major)))
	}
	value, err := canon.Parse([]byte(text))
	if kind == numberField && (err != nil || value.Kind() != jsontext.KindNumber) {
		return readNumber(text)
	}
	if err != nil {
		return nil, errors.New(`the text is not valid JSON, such as {"name": "Ana"} or [1, 2]`)
	}
	return value, nil
}

// readNumber takes no currency: an argument that is not the amount may count cents, or anything else.
func readNumber(text string) (jsontext.Value, error) {
	digits, negative := strings.CutPrefix(text, "-")
	number, currency, err := money.ParseTyped(digits)
	if err != nil || currency != "" {
		return nil, fmt.Errorf("%q is not a plain number; write it as 1250 or 12.5", text)
	}
	if negative {
		number.Neg(number)
	}
	return canon.Parse([]byte(money.Decimal(number)))
}
