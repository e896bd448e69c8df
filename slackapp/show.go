package slackapp

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/slack-go/slack"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/describe"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/approvals/votes"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/policy/calls"
)

const (
	commentField = "comment"
	maxComment   = 2000
)

var pastOf = map[api.Vote]string{api.Approve: "approved", api.Reject: "rejected"}

// linkOnly says why Slack gets only a link to the action's card, or is empty if it can show all that a reviewer needs.
func linkOnly(card *inbox.Card) string {
	a := card.Action
	if err := votes.RequireSlack(a); err != nil {
		return err.Error()
	}
	switch {
	case a.ErasedAt != 0:
		return "Its details have been erased."
	case len(a.Sensitive)+len(card.Handling.Sensitive) > 0:
		return "It has sensitive arguments."
	case card.Tampered || card.Revision == nil:
		return "The stored action does not match its digests."
	case card.Revision.Number != a.Revision:
		return "It has changed, and the new version has not passed the policy."
	case card.Revision.Facts.Call.File != nil || card.Revision.Facts.Call.Command != nil:
		return "Only the card can show a file or a command in full."
	}
	if warning := warningOf(card); warning != "" {
		return warning
	}
	if whole := review(card); whole.unfit != "" || !whole.fits() {
		return cmp.Or(whole.unfit, tooLong)
	}
	return ""
}

// warningOf names what the card warns of, and explains in more depth than a confirmation could.
func warningOf(card *inbox.Card) string {
	switch a := card.Action; {
	case a.RestoredAt != 0:
		return "It is from a backup, and may have run already."
	case a.DuplicateOf != "" || (card.Duplicates.Any() && !a.Status.Done()):
		return "It may repeat an earlier action."
	case a.TaintedBy != "":
		return "The agent had read untrusted content."
	case len(a.Terms.Findings) > 0, slices.ContainsFunc(card.Notes, func(note api.Note) bool { return len(note.Findings) > 0 }):
		return "The input screen found a match."
	case card.First != nil:
		return "It has changed more than once."
	case a.Code == api.CodeToolChanged, card.Previous != nil && len(changes(card).blocks) == 0:
		return "It has changed in a way that only the card can show."
	}
	return ""
}

func headline(facts calls.Facts) string {
	if facts.Amount == nil {
		return facts.Summary
	}
	return money.Format(*facts.Amount) + " · " + facts.Summary
}

// effect is what the action would do, and the facts that the policy picks out.
func effect(card *inbox.Card) *page {
	a, facts, p := card.Action, card.Revision.Facts, &page{}
	p.line(headline(facts))
	if facts.Irreversible {
		p.line(strings.TrimSpace("Cannot be undone. " + facts.Consequence))
	} else {
		p.line(facts.Consequence)
	}
	p.facts(facts.Labelled)
	p.aside(a.Tool + " · proposed by " + a.Agent)
	return p
}

// review is all that a person sees before they vote.
func review(card *inbox.Card) *page {
	a, p := card.Action, effect(card)
	if card.Pause != nil {
		p.line("Once approved, it is held until the pause is lifted. " + card.Pause.Reason)
	}
	if card.SameTarget.Any() {
		p.line("Other actions on the same target: " + strconv.Itoa(card.SameTarget.Count()) + ". The card lists them.")
	}
	if a.Code == api.CodePolicyChanged {
		p.line("The policy changed while this waited.")
	}
	for _, reason := range a.Terms.Reasons {
		p.line("Why review (" + reason.Rule + "): " + cmp.Or(reason.Message, "the rule asks for it."))
	}
	p.heading("Exactly what will run")
	p.document(a.Arguments)
	if a.Terms.ByAgent {
		p.aside("The agent runs this itself. What then happens is known only from its report.")
	}
	if a.Identity != "" {
		p.line("On behalf of " + a.OnBehalfOf + " (verified)")
	}
	if card.Previous != nil {
		p.heading("What has changed")
		p.line("Before: " + headline(card.Previous.Facts))
		p.add(changes(card))
	}
	p.heading("The agent says (unverified)")
	p.line(cmp.Or(a.Reason, "It gave no reason."))
	if a.Identity == "" && a.OnBehalfOf != "" {
		p.line("On behalf of " + a.OnBehalfOf)
	}
	p.add(discussion(card))
	return p
}

// discussion is what colleagues have noted or asked, and what the agent has answered.
func discussion(card *inbox.Card) *page {
	p := &page{}
	if len(card.Notes) > 0 {
		p.heading("Notes and questions")
	}
	for _, note := range card.Notes {
		by := note.By
		if note.Answers != "" {
			by = "the agent (unverified)"
		}
		p.line("From " + by + ", " + string(note.Kind) + ": " + note.Text)
	}
	return p
}

// changes shows the arguments and the targets in which the last revision differed.
func changes(card *inbox.Card) *page {
	before, now, p := card.Previous, card.Revision, &page{}
	if !bytes.Equal(before.Arguments, now.Arguments) {
		p.line("Edited by " + strings.Join(card.Action.Editors, ", ") + ". The arguments were:")
		p.document(before.Arguments)
		for _, edit := range card.Edits {
			if edit.Comment != "" {
				p.line(edit.By + " wrote: " + edit.Comment)
			}
		}
	}
	for _, target := range now.Facts.Targets {
		i := slices.IndexFunc(before.Facts.Targets, func(old calls.Target) bool { return old.Key == target.Key })
		if i >= 0 && !bytes.Equal(before.Facts.Targets[i].State(), target.State()) {
			p.line("The " + target.Name + " was:")
			p.document(before.Facts.Targets[i].State())
			p.line("It is now:")
			p.document(target.State())
		}
	}
	return p
}

func titleOf(a *models.Action) string {
	if a.Status == api.StatusPending {
		return "An action needs review"
	}
	return "Action status: " + string(a.Status)
}

// message is what the channel sees of an action. Unless why is empty, that is only the link.
func message(card *inbox.Card, why, baseURL string) []slack.Block {
	a, p := card.Action, &page{}
	p.heading(titleOf(a))
	if why != "" {
		p.aside(clip(a.Tool + " · proposed by " + a.Agent))
		p.line("This is shown only on its card. " + why)
	} else {
		p.add(effect(card))
		p.line(clip(describe.Notice(a)))
		p.aside(clip(standingVotes(card)))
	}
	if why == "" && a.Status == api.StatusPending {
		button := func(label string, vote api.Vote, style slack.Style) slack.BlockElement {
			return slack.NewButtonBlockElement(string(vote), choice{a.ID, card.ReviewDigest, vote}.String(), plain(label)).WithStyle(style)
		}
		p.blocks = append(p.blocks, slack.NewActionBlock("decide", button("Approve…", api.Approve, slack.StylePrimary), button("Reject…", api.Reject, slack.StyleDanger)))
	}
	link := slack.NewTextBlockObject(slack.MarkdownType, "<"+describe.ReviewURL(a, baseURL)+"|Open the card>", false, true)
	return append(p.blocks, slack.NewSectionBlock(link, nil, nil))
}

func standingVotes(card *inbox.Card) string {
	var said []string
	for _, vote := range card.Current.Votes {
		if vote.Uncounted == "" {
			said = append(said, vote.Voter.Label()+" "+pastOf[vote.Vote.Vote])
		}
	}
	return strings.Join(said, " · ")
}

func confirmationView(card *inbox.Card, person *models.Person, carried confirmation) slack.ModalViewRequest {
	verb, label := "Approve", "Comment"
	if carried.Choice.Vote == api.Reject {
		verb, label = "Reject", "Reason, which the agent is told"
	}
	input := slack.NewPlainTextInputBlockElement(nil, commentField).WithMultiline(true).WithMaxLength(maxComment)
	comment := slack.NewInputBlock(commentField, plain(label), nil, input).WithOptional(carried.Choice.Vote == api.Approve)
	p := review(card)
	p.aside("You are voting as " + person.Email + ".")
	view := modal(verb+" this action?", append(p.blocks, comment))
	view.Submit, view.PrivateMetadata = plain(verb), string(canon.Marshal(carried))
	return view
}

func notice(title, text string) slack.ModalViewRequest {
	p := &page{}
	p.line(clip(text))
	return modal(title, p.blocks)
}

func modal(title string, blocks []slack.Block) slack.ModalViewRequest {
	return slack.ModalViewRequest{Type: slack.VTModal, Title: plain(title), Close: plain("Close"), Blocks: slack.Blocks{BlockSet: blocks}}
}

// commandReply is seen only by whoever sent the command.
func commandReply(text string) any {
	return map[string]any{"response_type": slack.ResponseTypeEphemeral, "text": "Twokey has answered.", "blocks": []slack.Block{slack.NewSectionBlock(plain(text), nil, nil)}}
}
