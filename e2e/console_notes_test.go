package e2e

import (
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func TestReviewersOnTwoServersTalkWithoutDeciding(t *testing.T) {
	t.Parallel()
	browser, r := openChromium(t), distributed(t).start()
	action := r.propose(refund("refund_order", r.newOrder(), 1250.5))
	support := browser.signIn(r.server.URL, r.addReviewer("support", "support"))
	finance := openChromium(t).signIn(r.startServer().URL, r.addReviewer("finance", "finance"))
	support.sees("#card-readers", "Also viewing: finance@example.com")
	finance.sees("#card-readers", "Also viewing: support@example.com")

	// Every shortcut key is only a letter here, and what arrives meanwhile leaves the text and the focus alone.
	support.click("#note-text textarea")
	support.press("jar? ken/")
	finance.fill("#note-text textarea", "Was the desk sent back?")
	finance.click("#ask-agent")
	support.sees("#notes", "No answer yet")
	support.press(" are")
	_, err := r.agent.AddNote(t.Context(), action.ID, api.NewNote{Text: "Yes, it came on <b>Monday</b>."})
	testenv.Must(t, err)
	finance.sees("#notes-notice", "The agent has answered 1 question.")
	support.sees("#notes .answer", "Unverified")
	support.sees("#notes .answer", "<b>Monday</b>")
	support.press(" near")
	testenv.Equal(t, support.value("#note-text textarea"), "jar? ken/ are near")
	testenv.False(t, support.has(":popover-open"))
	support.click("#add-note")
	finance.sees("#notes", "jar? ken/ are near")
	support.until(`document.querySelector("#note-text textarea").value === ""`)

	later, err := r.agent.Get(t.Context(), action.ID)
	testenv.Must(t, err)
	testenv.Equal(t, later, action)
	finance.open("about:blank")
	support.until(`document.querySelector("#card-readers").hidden`)
}

func TestAReviewerAsksTheAgentFromTheCommandLine(t *testing.T) {
	t.Parallel()
	r := embedded(t).start()
	sam, id := r.laptop(r.reviewerToken("support")), r.propose(refund("refund_order", r.newOrder(), 500)).ID
	sam.actions("note", id, "I will take this").prints(t, 0, anyText)
	sam.actions("note", id, "Why?", "--to-agent").prints(t, 0, anyText)
	_, err := r.agent.AddNote(t.Context(), id, api.NewNote{Text: "It broke.\nAmount $1"})
	testenv.Must(t, err)
	testenv.Contains(t, sam.actions("show", id).prints(t, 0, anyText),
		"support@example.com: I will take this", `Unverified, to "Why?": It broke.\nAmount $1`)
	testenv.Contains(t, sam.actions("note", id, "").stderr, "text is required")
}
