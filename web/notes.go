package web

import (
	"slices"
	"strings"

	"github.com/twokey/twokey/api"
)

// MaxNamedReaders is how many of those who have a card open it names.
const MaxNamedReaders = 3

// AlsoViewing says who else has a card open.
func AlsoViewing(names []string) string {
	if len(names) > MaxNamedReaders {
		return "Also viewing: " + strings.Join(names[:MaxNamedReaders], ", ") + " and others"
	}
	return "Also viewing: " + strings.Join(names, ", ")
}

// answerTo returns the agent's answer to a question, or nil.
func (v CardView) answerTo(question api.Note) *api.Note {
	if i := slices.IndexFunc(v.Notes, func(note api.Note) bool { return note.Answers == question.ID }); i >= 0 {
		return &v.Notes[i]
	}
	return nil
}

// notesSummary says at the top of a card what its notes hold. It is empty if there are none.
func (v CardView) notesSummary() string {
	counts := map[api.NoteKind]int{}
	for _, note := range v.Notes {
		counts[note.Kind]++
	}
	var sentences []string
	if answered := counts[api.NoteAnswer]; answered > 0 {
		sentences = append(sentences, "The agent has answered "+countOf(answered, "question")+".")
	}
	if open := len(v.Action.OpenQuestions()); open > 0 {
		sentences = append(sentences, "Waiting for the agent to answer "+countOf(open, "question")+".")
	}
	if plain := counts[api.NotePlain]; plain > 0 {
		sentences = append(sentences, "People have left "+countOf(plain, "note")+".")
	}
	return strings.Join(sentences, " ")
}
