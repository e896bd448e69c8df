package live

import (
	"context"
	"net/url"
	"time"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/approvals/inbox"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/web"
)

// maxPartsQuiet is short because a run's time passes, its grants expire and workers report what they lack, all without an event.
const maxPartsQuiet = 5 * time.Second

// readRun is readCard for the page of a run.
func (f *feed) readRun(ctx context.Context, caller auth.Caller, reading *cardReading) error {
	page := web.FormsPage{Page: web.Page{Person: caller.Person, URL: &url.URL{RawQuery: url.Values{"cursor": {reading.screen.Cursor}}.Encode()}}}
	view, err := f.RunView(ctx, caller, reading.screen.Run, page)
	if err != nil {
		return err
	}
	f.card.ties.Store(&inbox.Ties{view.ID})
	reading.goodFor = maxPartsQuiet
	html, err := templ.ToGoHTML(ctx, web.RunParts(view))
	reading.html = string(html)
	return err
}

// readFirstSteps is readCard for the empty inbox of a new deployment. Any change may complete a step.
func (f *feed) readFirstSteps(ctx context.Context, caller auth.Caller, reading *cardReading) error {
	steps, err := f.StepsToShow(ctx, caller)
	if err != nil {
		return err
	}
	if steps != nil {
		reading.goodFor = maxPartsQuiet
	}
	html, err := templ.ToGoHTML(ctx, web.NoRows(web.InboxView{
		Page:  web.Page{Person: caller.Person, BaseURL: f.BaseURL, Demo: f.DemoBanner()},
		Queue: queueOf(*reading.screen.Queue, caller), FirstSteps: steps,
	}))
	reading.html = string(html)
	return err
}
