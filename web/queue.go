package web

import (
	"cmp"
	"net/url"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/health"
	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/models"
)

// InboxView is a queue beside one card.
type InboxView struct {
	Page    Page
	Queue   Queue
	Rows    api.Page[inbox.Row]
	Choices inbox.Choices
	Card    *CardView
	// FirstSteps is set if the queue is empty because the deployment is not set up yet.
	FirstSteps *health.FirstSteps
	// Chosen is true if the address names the card. A narrow screen then shows it in place of the queue.
	Chosen bool
}

// Queue is a view of the inbox. It lives in the URL, and every link and form carries it on.
type Queue struct {
	inbox.Query
	// query holds the parameters as they were given.
	query url.Values
}

// QueueOf reads a queue from a URL's query. Someone who cannot vote starts on "All".
func QueueOf(query url.Values, person *models.Person) Queue {
	home := inbox.TabAll
	if person.Has(models.RoleReviewer) {
		home = inbox.TabNeedsMe
	}
	return Queue{
		Query: inbox.Query{
			Tab: cmp.Or(inbox.Tab(query.Get("tab")), home), Cursor: query.Get("cursor"),
			Search: query.Get("q"), Tool: query.Get("tool"), Agent: query.Get("agent"),
		},
		query: query,
	}
}

// CardURL returns the address of an action's card beside this queue.
func (q Queue) CardURL(id string) string { return q.url("/actions/" + id) }

// NextURL returns the address of the next page, or "" if there is none.
func (q Queue) NextURL(cursor *string) string {
	if cursor == nil {
		return ""
	}
	return q.At(*cursor).URL()
}

// At returns the same queue at another page. The first has no cursor.
func (q Queue) At(cursor string) Queue {
	page, _ := url.Parse(address("/", q.query, "cursor", cursor))
	q.Cursor, q.query = cursor, page.Query()
	return q
}

// URL returns the queue's address.
func (q Queue) URL() string { return q.url("/") }

func rowAnchor(id string) string { return "row-" + id }

func (q Queue) url(path string) string { return address(path, q.query, "cursor", q.Cursor) }

func (q Queue) tabURL(tab inbox.Tab) string {
	return address("/", q.At("").query, "tab", string(tab))
}

func (q Queue) filtered() bool { return q.Search != "" || q.Tool != "" || q.Agent != "" }

func (q Queue) unfilteredURL() string { return address("/", nil, "tab", string(q.Tab)) }

func (q Queue) attention() bool { return q.Tab == inbox.TabAttention }

// section returns the entry of the navigation that the queue belongs to, and its title.
func (q Queue) section() (name, title string) {
	if q.attention() {
		return "attention", "Needs attention"
	}
	return "inbox", "Inbox"
}

type tabLink struct {
	tab   inbox.Tab
	label string
}

var inboxTabs = []tabLink{
	{inbox.TabNeedsMe, "Needs me"}, {inbox.TabWaiting, "Waiting on others"}, {inbox.TabAll, "All"},
}

var rowFlags = map[api.Code]string{
	api.CodeTargetChanged: "Changed", api.CodeToolChanged: "Tool changed",
	api.CodePolicyChanged: "New policy", api.CodeLikelyDuplicate: "Duplicate?", api.CodeEdited: "Edited",
}

var keyList = []struct{ key, does string }{
	{"j", "Next request"},
	{"k", "Previous request"},
	{"a", "Approve, after a confirmation. The next request then opens"},
	{"r", "Reject, with a reason"},
	{"e", "Edit the arguments, where the tool allows it"},
	{"/", "Search"},
	{"n", "Show the new requests"},
	{"Ctrl/⌘ Enter", "Confirm. So does a click, or Tab to the button and then Enter"},
	{"Esc", "Close a confirmation, or turn the keys on"},
	{"?", "This list"},
}

func decider(a *models.Action) string {
	if a.DecidedBy == "" {
		return origin(a)
	}
	return "by " + a.DecidedBy
}
