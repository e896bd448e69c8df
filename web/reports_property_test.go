package web

import (
	"cmp"
	"fmt"
	"html"
	"maps"
	"math/big"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/approvals/reports"
	"github.com/twokey/twokey/approvals/store"
	"github.com/twokey/twokey/audit"
	"github.com/twokey/twokey/auth"
	"github.com/twokey/twokey/internal/export"
	"github.com/twokey/twokey/internal/keyring"
	"github.com/twokey/twokey/internal/money"
	"github.com/twokey/twokey/internal/queue"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/zone"
	"github.com/twokey/twokey/models"
	"github.com/twokey/twokey/models/dbtest"
	"github.com/twokey/twokey/policy/calls"
)

// The history, its exports and the links of the insights are held against a plain scan of generated actions.
// The scan shares no code with them: it goes by what the generator meant, and by each time's date on the zone's clock.

var (
	testZones = []string{"UTC", "America/Los_Angeles", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Santiago", "America/Havana"}
	// testVoters' addresses hold each other.
	testVoters     = []string{"ana@example.com", "diana@example.com", "bo@example.com"}
	testRules      = []string{"large", "larger", "foreign"}
	testDecimals   = map[string]int64{"USD": 100, "JPY": 1, "KWD": 1000}
	testAudiences  = []string{"group:support", "group:finance", "person:ana@example.com"}
	clockChangedOn = []string{"2024-04-06", "2024-09-08", "2024-11-03"}
)

var testLocations = func() map[string]*time.Location {
	locations := map[string]*time.Location{}
	for _, name := range testZones {
		locations[name], _ = zone.Load(name)
	}
	return locations
}()

// pastAction is a generated action, with what belongs to it in other tables.
type pastAction struct {
	models.Action
	decisionAt        models.Instant
	votes             []models.Vote
	audiences, labels []string
}

// archive is a database of generated actions, newest first. People's ids are their addresses.
type archive struct {
	t       *testing.T
	db      *models.DB
	log     *audit.Log
	reports *reports.Service
	random  *rand.Rand
	// days holds the days, in UTC, around which actions gather.
	days    []time.Time
	actions []*pastAction
}

func oneOf[T any](random *rand.Rand, items ...T) T { return items[random.IntN(len(items))] }

func someOf[T any](random *rand.Rand, items []T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(T) bool { return random.IntN(5) < 3 })
}

func newArchive(t *testing.T, db *models.DB) *archive {
	keys, err := keyring.New(testenv.Secret)
	testenv.Must(t, err)
	log, err := audit.New(db, keys, "test")
	testenv.Must(t, err)
	seed := rand.Uint64()
	t.Log("the actions' seed is", seed)
	ar := &archive{
		t: t, db: db, log: log, random: rand.New(rand.NewPCG(seed, 0)),
		reports: reports.New(store.New(db, log, keys, queue.NewLocal())),
	}
	for _, daysAgo := range []int{0, 1, 2, 6, 29, 89} {
		ar.days = append(ar.days, time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, -daysAgo))
	}
	for _, text := range clockChangedOn {
		day, err := time.Parse(time.DateOnly, text)
		testenv.Must(t, err)
		ar.days = append(ar.days, day)
	}
	for range 250 {
		ar.actions = append(ar.actions, ar.generate())
	}
	slices.SortFunc(ar.actions, func(a, b *pastAction) int { return cmp.Compare(b.ID, a.ID) })
	testenv.Must(t, db.Write(t.Context(), func(tx *models.Tx) error {
		var b models.Batch
		for _, email := range testVoters {
			models.Insert(&b, "", models.Person{ID: email, Email: email, Roles: []models.Role{models.RoleReviewer}})
		}
		for _, a := range ar.actions {
			models.Insert(&b, "", a.Action)
			for _, vote := range a.votes {
				models.Insert(&b, "", vote)
			}
			for _, audience := range a.audiences {
				models.Insert(&b, "", models.Viewer{ActionID: a.ID, Audience: audience})
			}
			for _, label := range a.labels {
				models.Insert(&b, "", models.ActionTarget{ActionID: a.ID, Target: label, Label: label})
			}
		}
		return tx.Send(&b)
	}))
	return ar
}

// later returns a time on a quarter of an hour or just before one, since that is where some zone's day begins.
func (ar *archive) later(than models.Instant, hours int) models.Instant {
	const quarter = 15 * time.Minute
	at := than.Time().Truncate(quarter).Add(quarter * time.Duration(2+ar.random.IntN(4*hours)))
	return models.InstantOf(at) - models.Instant(ar.random.IntN(2))
}

func (ar *archive) generate() *pastAction {
	r := ar.random
	created := min(ar.later(models.InstantOf(oneOf(r, ar.days...)).Add(-12*time.Hour), 48), models.InstantOf(time.Now()))
	order := 104200 + r.IntN(30)
	a := &pastAction{audiences: someOf(r, testAudiences), labels: someOf(r, []string{fmt.Sprint("Order:#", order), "card:77"})}
	a.Action = models.Action{
		ID: models.NewID(models.ActionIDPrefix, created), CreatedAt: created, Arguments: []byte("{}"),
		Tool: oneOf(r, "refund", "refund_all", "pay"), Agent: oneOf(r, "bot", "bot-2"), Currency: oneOf(r, "USD", "USD", "JPY", "KWD", ""),
		SearchText: fmt.Sprint(oneOf(r, "refund 100%", "rückgabe", "pay_out"), " order #", order),
		Terms:      models.Terms{Rules: someOf(r, testRules), Reasons: []calls.Reason{{Rule: "large", Message: "\x00 \"large\""}}},
	}
	a.SearchText = a.ID + " " + a.SearchText
	if a.Currency != "" {
		a.AmountMinor = oneOf[int64](r, 0, 1, 499, 500, 500, 501, 1e11)*testDecimals[a.Currency] + r.Int64N(2)
	}
	if r.IntN(3) == 0 {
		ar.decideByPolicy(a)
	} else {
		ar.review(a)
	}
	a.Code = cmp.Or(a.Code, api.Code(a.Status))
	return a
}

func (ar *archive) decideByPolicy(a *pastAction) {
	a.Status = oneOf(ar.random, api.StatusSubmitted, api.StatusDenied, api.StatusRunning, api.StatusSucceeded, api.StatusUnknown)
	if a.Status.Done() {
		a.FinishedAt = ar.later(a.CreatedAt, 30)
	}
	switch a.Status {
	case api.StatusSubmitted:
	case api.StatusDenied:
		a.decisionAt = a.FinishedAt
	default:
		a.ApprovedAt = a.CreatedAt + 1
		a.decisionAt = a.ApprovedAt
	}
}

func (ar *archive) review(a *pastAction) {
	r, last := ar.random, a.CreatedAt
	a.ParkedAt = a.CreatedAt
	a.Status = oneOf(r, api.StatusPending, api.StatusExpired, api.StatusCancelled, api.StatusRejected, api.StatusSucceeded, api.StatusFailed)
	cast := func(voter string, vote api.Vote, uncounted api.Uncounted) {
		last = ar.later(last, 20)
		a.votes = append(a.votes, models.Vote{
			ID: models.NewID("vote", last), ActionID: a.ID, PersonID: voter, Vote: vote, Uncounted: uncounted, AskedAt: a.ParkedAt, CastAt: last,
		})
	}
	for range r.IntN(3) {
		cast(oneOf(r, testVoters...), api.Approve, oneOf(r, reports.UncountedReasons()...))
	}
	for _, voter := range someOf(r, testVoters) {
		cast(voter, api.Approve, "")
	}
	if a.Status == api.StatusRejected {
		cast(oneOf(r, testVoters...), api.Reject, "")
	}
	if a.Status.Done() {
		a.FinishedAt = ar.later(last, 30)
	}
	switch a.Status {
	case api.StatusPending:
	case api.StatusExpired:
		a.Code, a.decisionAt = api.CodeReviewExpired, a.FinishedAt
	case api.StatusCancelled:
		a.decisionAt = a.FinishedAt
	default:
		a.DecidedAt, a.decisionAt = last, last
	}
}

// cancelSome ends some old pending actions now, which leaves their segments stale.
func (ar *archive) cancelSome() {
	for _, a := range someOf(ar.random, ar.actions[len(ar.actions)/2:]) {
		if a.Status != api.StatusPending {
			continue
		}
		a.Status, a.FinishedAt = api.StatusCancelled, models.InstantOf(time.Now())
		a.decisionAt = a.FinishedAt
		dbtest.Exec(ar.t, ar.db, "UPDATE actions SET status = ?, finished_at = ? WHERE id = ?", a.Status, a.FinishedAt, a.ID)
		testenv.Must(ar.t, ar.db.Write(ar.t.Context(), func(tx *models.Tx) error {
			return ar.log.Append(tx, audit.Entry{Type: audit.Became(a.Status), ActionID: a.ID})
		}))
	}
}

func (ar *archive) buildSegments() {
	testenv.Must(ar.t, ar.log.Seal(ar.t.Context()))
	for range 2 { // The first time only starts them.
		testenv.Must(ar.t, ar.reports.RefreshSegments(ar.t.Context(), 0))
	}
	var built int64
	testenv.Must(ar.t, ar.db.Read(ar.t.Context()).Table("segments").Where("size > 0 AND NOT stale").Count(&built).Error)
	testenv.Less(ar.t, 15, built)
}

// inPeriod reports whether something that happened at an instant did so in a filter's period.
func inPeriod(f reports.HistoryFilter, at models.Instant) bool {
	location := testLocations[f.Zone]
	since, _ := time.Parse(time.RFC3339, f.Since)
	until, _ := time.Parse(time.RFC3339, cmp.Or(f.Until, "9999-01-01T00:00:00Z"))
	day := at.Time().In(location).Format(time.DateOnly)
	return !f.HasPeriod() || (at != 0 && f.From <= day && day <= cmp.Or(f.To, "9999") && !at.Time().Before(since) && at.Time().Before(until))
}

func (a *pastAction) hasVotes(f reports.HistoryFilter) bool {
	has := func(fits func(models.Vote) bool) bool {
		return slices.ContainsFunc(a.votes, func(v models.Vote) bool { return fits(v) && (f.Date != "voted" || inPeriod(f, v.CastAt)) })
	}
	counted := func(address string, vote api.Vote) bool {
		return address == "" || has(func(v models.Vote) bool {
			return strings.EqualFold(v.PersonID, address) && v.Vote == vote && v.Uncounted == ""
		})
	}
	asked := f.Reviewer+f.Uncounted != "" || (f.Date == "voted" && f.HasPeriod() && f.ApprovedBy+f.RejectedBy == "")
	return counted(f.ApprovedBy, api.Approve) && counted(f.RejectedBy, api.Reject) && (!asked || has(func(v models.Vote) bool {
		byThem := v.PersonID == f.Reviewer || (!slices.Contains(testVoters, f.Reviewer) && strings.Contains(v.PersonID, f.Reviewer))
		return byThem && (f.Uncounted == "" || f.Uncounted == string(v.Uncounted))
	}))
}

func (a *pastAction) hasAmount(f reports.HistoryFilter) bool {
	if a.Currency == "" {
		return f.Min+f.Max+f.Currency == ""
	}
	major := big.NewRat(a.AmountMinor, testDecimals[a.Currency])
	least, _ := new(big.Rat).SetString(cmp.Or(f.Min, "0"))
	most, _ := new(big.Rat).SetString(cmp.Or(f.Max, "1e30"))
	return cmp.Or(f.Currency, a.Currency) == a.Currency && least.Cmp(major) <= 0 && major.Cmp(most) <= 0
}

func (a *pastAction) matches(f reports.HistoryFilter) bool {
	decided, expired := a.DecidedAt != 0, a.Status == api.StatusExpired
	times := map[string]models.Instant{"": a.CreatedAt, "submitted": a.CreatedAt, "decided": a.decisionAt, "finished": a.FinishedAt}
	return !slices.Contains([]bool{
		f.Date == "voted" || inPeriod(f, times[f.Date]),
		len(f.Statuses) == 0 || slices.Contains(f.Statuses, a.Status),
		cmp.Or(f.Tool, a.Tool) == a.Tool,
		cmp.Or(f.Agent, a.Agent) == a.Agent || f.Agent == reports.EveryAgent,
		f.Rule == "" || slices.Contains(a.Terms.Rules, f.Rule),
		map[string]bool{"": true, "sent": a.ParkedAt != 0, "decided": decided, "expired": expired, "ended": decided || expired}[f.Review],
		f.Target == "" || slices.ContainsFunc(a.labels, func(l string) bool { return strings.Contains(strings.ToLower(l), strings.ToLower(f.Target)) }),
		!slices.ContainsFunc(strings.Fields(strings.ToLower(f.Search)), func(word string) bool { return !strings.Contains(a.SearchText[len(a.ID):], word) }),
		a.hasAmount(f),
		a.hasVotes(f),
	}, false)
}

// scan returns the ids that a filter selects, and their counts and sums by currency and outcome. Without audiences it sees all.
func (ar *archive) scan(f reports.HistoryFilter, audiences ...string) (ids []string, totals map[string]reports.Subtotal) {
	totals = map[string]reports.Subtotal{}
	for _, a := range ar.actions {
		visible := audiences == nil || slices.ContainsFunc(a.audiences, func(name string) bool { return slices.Contains(audiences, name) })
		if !visible || !a.matches(f) {
			continue
		}
		ids = append(ids, a.ID)
		outcome := cmp.Or(map[api.Status]string{
			api.StatusSucceeded: "paid", api.StatusUnknown: "unknown", api.StatusSubmitted: "open", api.StatusPending: "open", api.StatusRunning: "open",
		}[a.Status], "not paid")
		for _, key := range []string{a.Currency + " " + outcome, a.Currency + " proposed"} {
			if sum := cmp.Or(totals[key].Sum, money.Sum{Currency: a.Currency}); a.Currency != "" {
				totals[key] = reports.Subtotal{Count: totals[key].Count + 1, Sum: sum.Plus(big.NewInt(a.AmountMinor))}
			}
		}
	}
	return ids, totals
}

func totalsOf(history reports.History) map[string]reports.Subtotal {
	totals := map[string]reports.Subtotal{}
	for _, t := range history.Totals {
		for outcome, subtotal := range map[string]reports.Subtotal{
			"paid": t.Paid, "unknown": t.Unknown, "open": t.Open, "not paid": t.NotPaid, "proposed": t.Proposed,
		} {
			totals[t.Currency+" "+outcome] = subtotal
		}
	}
	maps.DeleteFunc(totals, func(_ string, subtotal reports.Subtotal) bool { return subtotal.Count == 0 })
	return totals
}

// drawFilter asks for few things at once, so that most filters select something.
func (ar *archive) drawFilter(t *rapid.T) reports.HistoryFilter {
	parameters := map[string][]string{
		"status": {"succeeded", "pending", "cancelled,expired,rejected"}, "tool": {"refund", "pay"}, "agent": {"bot", "bot-2"},
		"rule": testRules, "review": {"sent", "decided", "expired", "ended"},
		"approved_by": {"ana@example.com", "Diana@Example.com"}, "rejected_by": testVoters,
		"reviewer": {"ana@example.com", "ana@", "@example.com", "zed"}, "uncounted": {"withdrawn", "voided", "seat_gone"},
		"target": {"order:#10421", "ORDER:#104207", "card", "7card"}, "q": {"refund", "RÜCK #10420", "%", "y_o", "104229", "nothing"},
		"min": {"0", "500", "500.0005"}, "max": {"500.01", "501"}, "currency": {"USD", "KWD"},
	}
	query := url.Values{}
	for _, name := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(parameters))), 0, 3).Draw(t, "parameters") {
		query.Set(name, rapid.SampledFrom(parameters[name]).Draw(t, name))
	}
	f := reports.FilterOf(query)
	f.Zone = rapid.SampledFrom(testZones).Draw(t, "tz")
	f.Date = rapid.SampledFrom([]string{"", "decided", "finished", "voted", "submitted"}).Draw(t, "date")
	first := rapid.SampledFrom(ar.days).Draw(t, "day").AddDate(0, 0, rapid.IntRange(-1, 1).Draw(t, "shift"))
	last := first.AddDate(0, 0, rapid.SampledFrom([]int{0, 1, 6, 30}).Draw(t, "length"))
	switch rapid.SampledFrom([]string{"days", "from", "to", "times", "none"}).Draw(t, "period") {
	case "days":
		f.From, f.To = first.Format(time.DateOnly), last.Format(time.DateOnly)
	case "from":
		f.From = first.Format(time.DateOnly)
	case "to":
		f.To = last.Format(time.DateOnly)
	case "times":
		f.Since, f.Until = first.Format(time.DateOnly)+"T05:15:00+05:45", last.Add(13*time.Hour).Format(time.RFC3339)
	}
	return f
}

func (ar *archive) checkHistory(t *rapid.T) {
	ctx, f := ar.t.Context(), ar.drawFilter(t)
	caller, audiences := auth.Operator(), []string(nil)
	if rapid.Bool().Draw(t, "as a reviewer") {
		ana := &models.Person{ID: testVoters[0], Email: testVoters[0], Roles: []models.Role{models.RoleReviewer}, Groups: []string{"support"}}
		caller, audiences = auth.Caller{Person: ana}, []string{"group:support", "person:ana@example.com"}
	}
	wantIDs, wantTotals := ar.scan(f, audiences...)
	var listed, exported []string
	for cursor := new(""); cursor != nil; {
		history, err := ar.reports.History(ctx, caller, reports.HistoryQuery{HistoryFilter: f, Cursor: *cursor})
		if err != nil {
			t.Fatal(err)
		}
		names := history.Names
		got := fmt.Sprint(history.Count, totalsOf(history), history.CountedSince, names.Tools, names.Agents, len(names.Reviewers))
		if want := fmt.Sprint(len(wantIDs), wantTotals, 0, " [pay refund refund_all] [bot bot-2] 3"); got != want {
			t.Fatalf("%s totals\n%s, want\n%s", f.Query().Encode(), got, want)
		}
		for _, row := range history.Rows.Items {
			listed = append(listed, row.ID)
		}
		cursor = history.Rows.NextCursor
	}
	for record, err := range ar.reports.Export(ctx, caller, f, export.CSV) {
		if err != nil {
			t.Fatal(err)
		}
		a := ar.actions[slices.IndexFunc(ar.actions, func(a *pastAction) bool { return a.ID == record.ID })]
		if got, want := fmt.Sprint(record.DecisionAt), fmt.Sprint(a.decisionAt.TimeOrNil()); got != want {
			t.Fatalf("%s was decided at %s, want %s", a.Status, got, want)
		}
		exported = append(exported, record.ID)
	}
	if !slices.Equal(listed, wantIDs) || !slices.Equal(exported, wantIDs) {
		t.Fatalf("%s lists %d and exports %d, want %d", f.Query().Encode(), len(listed), len(exported), len(wantIDs))
	}
}

var figureLink = regexp.MustCompile(`<a class="figure-link" href="/history\?([^"]+)">([^<]+)</a>`)

// checkInsights holds every linked figure of a page against the scan, and some against the history too, which is slower.
func (ar *archive) checkInsights(period reports.Period) {
	t := ar.t
	in, err := ar.reports.Insights(t.Context(), auth.Operator(), period.Name, testLocations[oneOf(ar.random, testZones...)])
	testenv.Must(t, err)
	var page strings.Builder
	testenv.Must(t, insightFigures(in).Render(t.Context(), &page))
	links := figureLink.FindAllStringSubmatch(page.String(), -1)
	testenv.Less(t, 20, len(links))
	inSteps := 0
	for _, step := range in.Steps {
		inSteps += step.Count
	}
	testenv.Equal(t, inSteps, in.Whole.Count)

	for _, link := range links {
		query, err := url.ParseQuery(html.UnescapeString(link[1]))
		testenv.Must(t, err)
		f, figure := reports.FilterOf(query), html.UnescapeString(link[2])
		shown := func(count int, totals map[string]reports.Subtotal) string {
			if f.Currency != "" {
				return link[1] + " " + totals[f.Currency+" proposed"].Sum.String()
			}
			return link[1] + " " + thousands(count)
		}
		ids, totals := ar.scan(f)
		testenv.Equal(t, link[1]+" "+figure, shown(len(ids), totals))
		if ar.random.IntN(8) == 0 {
			history, err := ar.reports.History(t.Context(), auth.Operator(), reports.HistoryQuery{HistoryFilter: f})
			testenv.Must(t, err)
			testenv.Equal(t, shown(history.Count, totalsOf(history)), link[1]+" "+figure)
		}
	}
}

func TestReportsAgreeWithAPlainScan(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, db *models.DB) {
		ar := newArchive(t, db)
		for _, stage := range []struct {
			name    string
			prepare func()
		}{{"without segments", func() {}}, {"with segments", ar.buildSegments}, {"with some stale", ar.cancelSome}} {
			t.Log(stage.name)
			stage.prepare()
			rapid.Check(t, ar.checkHistory)
			for _, period := range reports.Periods() {
				ar.checkInsights(period)
			}
		}
	})
}
