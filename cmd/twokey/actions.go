package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/urfave/cli/v3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/money"
)

func (o *operator) actionsCommand() *cli.Command {
	asJSON := func() cli.Flag { return &cli.BoolFlag{Name: "json", Usage: "print each action as one line of JSON"} }
	status := func() cli.Flag {
		return &cli.StringSliceFlag{Name: "status", Usage: "only this `status`; repeat it for several", Validator: checkStatuses}
	}
	ballot := func(more ...cli.Flag) []cli.Flag {
		return append(more, asJSON(),
			&cli.StringFlag{Name: "digest", Usage: "the review `digest` that show printed; without it, the action is shown and you are asked"},
			&cli.StringFlag{Name: "comment", Usage: "a `text` for the record; the agent is told that of a rejection"})
	}
	return &cli.Command{
		Name:        "actions",
		Usage:       "follow and review actions, through a running server",
		Description: remoteHelp,
		Flags:       []cli.Flag{urlFlag()},
		Commands: []*cli.Command{{
			Name:  "list",
			Usage: "list the actions that you may see, newest first",
			Flags: []cli.Flag{
				status(), asJSON(),
				&cli.StringFlag{Name: "run", Usage: "only the run with this `id`"},
				&cli.UintFlag{Name: "limit", Value: 50, Usage: "the greatest `number` to list, or 0 for all"},
			},
			Action: o.withServer(listActions),
		}, {
			Name: "show", Usage: "show one action, with its review digest", ArgsUsage: "ACTION_ID",
			Flags: []cli.Flag{asJSON()}, Action: o.withServer(showAction),
		}, {
			Name: "approve", Usage: "approve an action as you saw it", ArgsUsage: "ACTION_ID",
			Flags:  ballot(&cli.StringFlag{Name: "grant", Usage: "for the rest of the run, also approve this `scope`: call or tool"}),
			Action: o.withServer(voter(api.Approve)),
		}, {
			Name: "reject", Usage: "reject an action as you saw it", ArgsUsage: "ACTION_ID",
			Flags: ballot(), Action: o.withServer(voter(api.Reject)),
		}, {
			Name: "note", Usage: "add a note for the other reviewers, or ask the agent", ArgsUsage: "ACTION_ID TEXT",
			Flags:  []cli.Flag{asJSON(), &cli.BoolFlag{Name: "to-agent", Usage: "ask the agent; show has its answer"}},
			Action: o.withServer(addNote),
		}, {
			Name: "tail", Usage: "print new actions and changes of status, until interrupted",
			Flags: []cli.Flag{status(), asJSON()}, Action: o.withServer(tailActions),
		}},
	}
}

const remoteHelp = "Set TWOKEY_TOKEN to a token from `twokey user token`. The server is at TWOKEY_URL, or else at the base URL."

func urlFlag() cli.Flag {
	return &cli.StringFlag{Name: "url", Usage: "the server's `URL` (default: the base URL)", Sources: cli.EnvVars("TWOKEY_URL")}
}

// remoteAction is a command that works through the API, and never opens the database.
type remoteAction func(context.Context, *client.Client, *cli.Command) error

// withServer returns the action of a command that works through a client.
func (o *operator) withServer(run remoteAction) cli.ActionFunc {
	return func(ctx context.Context, command *cli.Command) (err error) {
		if command.Args().Present() && command.Args().First() == "" {
			return errors.New("the action's id is empty")
		}
		// There is no flag for it, since other users can read a command line.
		token := os.Getenv("TWOKEY_TOKEN")
		if token == "" {
			return errors.New("set TWOKEY_TOKEN to a token from `twokey user token EMAIL`")
		}
		address := command.String("url")
		if address == "" {
			if address, err = o.Origin(); err != nil {
				return err
			}
		}
		if err := run(ctx, client.New(address, token), command); err != nil {
			return errors.New(explainFailure(err))
		}
		return nil
	}
}

// explainFailure adds a refusal's code. Its detail can quote an agent, so it is made safe too.
func explainFailure(err error) string {
	if code := api.ProblemCodeOf(err); code != "" {
		return visible(fmt.Sprintf("%s: %v", code, err))
	}
	return visible(err.Error())
}

func checkStatuses(statuses []string) error {
	for _, status := range statuses {
		if !slices.Contains(api.Statuses(), api.Status(status)) {
			return fmt.Errorf("there is no status %q; choose from %v", status, api.Statuses())
		}
	}
	return nil
}

// eachPage goes through the pages of a list, for as long as more says so.
func eachPage(ctx context.Context, server *client.Client, options client.ListOptions, more func([]api.Action) bool) error {
	for {
		page, err := server.List(ctx, options)
		if err != nil || !more(page.Items) || page.NextCursor == nil {
			return err
		}
		options.Cursor = *page.NextCursor
	}
}

func listActions(ctx context.Context, server *client.Client, command *cli.Command) error {
	const largestPage = 200
	limit := int(min(command.Uint("limit"), math.MaxInt))
	options := client.ListOptions{Status: api.Status(strings.Join(command.StringSlice("status"), ",")), Run: command.String("run"), Limit: largestPage}
	var actions []api.Action
	err := eachPage(ctx, server, options, func(page []api.Action) bool {
		actions = append(actions, page...)
		return limit == 0 || len(actions) <= limit
	})
	if err != nil {
		return err
	}
	if limit > 0 && len(actions) > limit {
		actions = actions[:limit]
		defer fmt.Fprintln(os.Stderr, "There are more; raise --limit.")
	}
	if command.Bool("json") {
		return printJSON(actions...)
	}
	if len(actions) == 0 {
		fmt.Fprintln(os.Stderr, "No actions.")
		return nil
	}
	rows := [][]string{{"CREATED", "ID", "STATUS", "AGENT", "TOOL", "AMOUNT", "SUMMARY"}}
	for _, action := range actions {
		rows = append(rows, append([]string{timeText(&action.CreatedAt)}, row(action)...))
	}
	return printTable(rows)
}

func showAction(ctx context.Context, server *client.Client, command *cli.Command) error {
	action, err := server.Get(ctx, command.Args().First())
	if err != nil {
		return err
	}
	if command.Bool("json") {
		return printJSON(*action)
	}
	said, err := server.Notes(ctx, action.ID)
	if err != nil {
		return err
	}
	_, err = fmt.Print(card(*action, said))
	return err
}

func addNote(ctx context.Context, server *client.Client, command *cli.Command) error {
	note := api.NewNote{Text: command.Args().Get(1), ToAgent: command.Bool("to-agent")}
	action, err := server.AddNote(ctx, command.Args().First(), note)
	switch {
	case err != nil:
	case command.Bool("json"):
		err = printJSON(*action)
	case note.ToAgent:
		_, err = fmt.Println("The agent has been asked. `twokey actions show` has its answer, once it comes.")
	default:
		_, err = fmt.Println("It is added to the action's notes.")
	}
	return err
}

// voter returns the command that casts a vote. The digest is always one that the person gave or was shown.
func voter(vote api.Vote) remoteAction {
	return func(ctx context.Context, server *client.Client, command *cli.Command) (err error) {
		id := command.Args().First()
		ballot := api.Ballot{Vote: vote, ReviewDigest: command.String("digest"), Comment: command.String("comment"), Grant: api.GrantScope(command.String("grant"))}
		if !command.IsSet("digest") {
			if ballot.ReviewDigest, err = showAndAsk(ctx, server, id, ballot); err != nil {
				return err
			}
		}
		action, err := server.Vote(ctx, id, ballot)
		if err != nil {
			return err
		}
		if command.Bool("json") {
			return printJSON(*action)
		}
		_, err = fmt.Println(visible(fmt.Sprintf("Your vote to %s is counted. %s is %s.", vote, action.ID, statusText(*action))))
		return err
	}
}

// showAndAsk returns the digest of what it showed, if the person says yes.
func showAndAsk(ctx context.Context, server *client.Client, id string, ballot api.Ballot) (string, error) {
	if !atTerminal() {
		return "", errors.New("there is no terminal to show the action on; look at it with `twokey actions show`, and give its review digest as --digest")
	}
	action, err := server.Get(ctx, id)
	if err != nil {
		return "", err
	}
	if action.Status != api.StatusPending {
		return "", fmt.Errorf("%s is not waiting for review: it is %s", action.ID, action.Status)
	}
	said, err := server.Notes(ctx, id)
	if err != nil {
		return "", err
	}
	fmt.Fprintln(os.Stderr, card(*action, said))
	if !confirm(ctx, question(*action, ballot)) {
		return "", errors.New("no vote was cast")
	}
	return action.ReviewDigest, nil
}

// question repeats the tool and the amount, since an agent's long text can push them off the screen.
func question(action api.Action, ballot api.Ballot) string {
	text := "Approve " + action.Tool
	if ballot.Vote == api.Reject {
		text = "Reject " + action.Tool
	}
	if action.Amount != nil {
		text += " for " + amountText(action)
	}
	switch ballot.Grant {
	case api.GrantCall:
		text += ", and the same call for the rest of the run"
	case api.GrantTool:
		text += ", and this tool with any arguments for the rest of the run"
	}
	return text + "?"
}

const tailInterval = time.Second

// snapshot holds, by id, the newest actions and all that can still change.
type snapshot map[string]api.Action

// tailActions compares snapshots, since only auditors may read the log. It catches up after an outage,
// and does not see a status that came and went between two looks.
func tailActions(ctx context.Context, server *client.Client, command *cli.Command) error {
	before, err := look(ctx, server, nil)
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "Watching for new actions and changes. Press Ctrl-C to stop.")
	server.RetryFor = 0 // The next look is the retry.
	for lost := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(tailInterval):
		}
		now, err := look(ctx, server, before)
		if isLasting(err) {
			return err
		}
		switch {
		case err != nil && !lost && ctx.Err() == nil:
			fmt.Fprintln(os.Stderr, "Lost the server, and still trying:", explainFailure(err))
		case err == nil && lost:
			fmt.Fprintln(os.Stderr, "The server is back.")
		}
		if lost = err != nil; lost {
			continue
		}
		if err := printChanges(command, before, now); err != nil {
			return err
		}
		before = now
	}
}

// isLasting reports whether the server refused a look for a cause that waiting does not mend.
func isLasting(err error) bool {
	problem, ok := errors.AsType[*api.Problem](err)
	return ok && problem.Code != "" && problem.Status < http.StatusInternalServerError && problem.Status != http.StatusTooManyRequests
}

// look takes the snapshot that follows before, which is nil for the first.
func look(ctx context.Context, server *client.Client, before snapshot) (snapshot, error) {
	now := snapshot{}
	keep := func(page []api.Action) bool {
		for _, action := range page {
			now[action.ID] = action
		}
		return len(page) > 0
	}
	// Whole pages are kept, since an action can be stored after one with a later id.
	err := eachPage(ctx, server, client.ListOptions{}, func(page []api.Action) bool {
		return keep(page) && before != nil && !slices.ContainsFunc(page, func(a api.Action) bool { return before[a.ID].ID != "" })
	})
	if err != nil {
		return nil, err
	}
	var changeable []string
	for _, status := range api.Statuses() {
		if canChange(status) {
			changeable = append(changeable, string(status))
		}
	}
	if err := eachPage(ctx, server, client.ListOptions{Status: api.Status(strings.Join(changeable, ","))}, keep); err != nil {
		return nil, err
	}
	for id, was := range before {
		if _, listed := now[id]; listed || !canChange(was.Status) {
			continue
		}
		if action, err := server.Get(ctx, id); err == nil {
			now[id] = *action
		} else if !errors.Is(err, api.ProblemNotFound) {
			return nil, err
		}
	}
	return now, nil
}

func canChange(status api.Status) bool { return !status.Done() || status == api.StatusUnknown }

func printChanges(command *cli.Command, before, now snapshot) (err error) {
	wanted := command.StringSlice("status")
	for _, id := range slices.Sorted(maps.Keys(now)) {
		action, was := now[id], before[id]
		switch {
		case statusText(action) == statusText(was) && action.Revision == was.Revision:
		case len(wanted) > 0 && !slices.Contains(wanted, string(action.Status)):
		case command.Bool("json"):
			err = printJSON(action)
		default:
			_, err = fmt.Printf("%s  %s\n", timeText(new(time.Now())), strings.Join(row(action), "  "))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func printJSON(actions ...api.Action) error {
	for _, action := range actions {
		text, err := json.Marshal(action)
		if err == nil {
			_, err = fmt.Println(visible(string(text)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// row is an action in brief, safe to print.
func row(a api.Action) []string {
	const widest = 80
	cells := []string{a.ID, statusText(a), a.Agent, a.Tool, amountText(a), a.Summary}
	for i, cell := range cells {
		if cells[i] = visible(cmp.Or(cell, "-")); len([]rune(cells[i])) > widest {
			cells[i] = string([]rune(cells[i])[:widest-1]) + "…"
		}
	}
	return cells
}

// card is the whole of an action, safe to print. Only its labels start a line, so an agent's text cannot add a field.
func card(a api.Action, said []api.Note) string {
	var text strings.Builder
	field := func(label string, lines ...string) {
		for _, line := range lines {
			if line != "" {
				fmt.Fprintf(&text, "%-15s%s\n", label, visible(line))
				label = ""
			}
		}
	}
	field("Action", fmt.Sprintf("%s, revision %d", a.ID, a.Revision))
	field("Created", timeText(&a.CreatedAt))
	field("Agent", a.Agent)
	field("Run", a.Run)
	if a.OnBehalfOfVerified {
		field("Verified person", a.OnBehalfOf)
	} else {
		field("On behalf of", a.OnBehalfOf)
	}
	field("Agent's reason", a.Reason)
	for _, note := range said {
		field(noteLabels[note.Kind], noteLines(note, said)...)
	}
	field("Edited by", a.EditedBy...)
	field("First proposed", indented(a.OriginalArguments)...)
	field("Tool", a.Tool)
	field("Arguments", indented(a.Arguments)...)
	field("Summary", a.Summary)
	field("Amount", amountText(a))
	field("Rules", strings.Join(a.Rules, ", "))
	field("Warning", warnings(a)...)
	field("Status", statusText(a), a.Message)
	field("Output", indented(a.Output)...)
	field("Reference", a.Reference)
	if a.Status == api.StatusPending {
		field("Decide by", timeText(a.ExpiresAt))
		field("May grant", string(a.GrantOffer))
	}
	field("Review digest", a.ReviewDigest)
	field("Full card", a.ReviewURL)
	return text.String()
}

var noteLabels = map[api.NoteKind]string{api.NotePlain: "Note", api.NoteQuestion: "Question", api.NoteAnswer: "Agent's answer"}

func noteLines(note api.Note, said []api.Note) (lines []string) {
	i := slices.IndexFunc(said, func(question api.Note) bool { return question.ID == note.Answers })
	if i < 0 {
		return []string{note.By + ": " + note.Text}
	}
	for _, finding := range note.Findings {
		lines = append(lines, fmt.Sprintf("The input screen matched %s in it.", finding.Pattern))
	}
	return append(lines, fmt.Sprintf("Unverified, to %q: %s", said[i].Text, note.Text))
}

func warnings(a api.Action) (lines []string) {
	if a.Status == api.StatusPending && a.Code != api.CodeApprovalRequired {
		lines = append(lines, fmt.Sprintf("It is in review because of: %s. The full card has the details.", a.Code))
	}
	if a.Untrusted {
		lines = append(lines, "The run had read untrusted content before it proposed this.")
	}
	for _, finding := range a.Findings {
		lines = append(lines, fmt.Sprintf("The input screen matched %s in the %s.", finding.Pattern, finding.In))
	}
	return lines
}

func indented(value jsontext.Value) []string {
	if value = value.Clone(); value.Indent(jsontext.WithIndent("  ")) != nil || value.Kind() == jsontext.KindNull {
		return nil // It is absent: the client has checked that it is JSON.
	}
	return strings.Split(string(value), "\n")
}

func statusText(a api.Action) string {
	if a.Status == api.StatusPending {
		return fmt.Sprintf("pending (%d/%d)", a.Approvals.Given, a.Approvals.Needed)
	}
	return string(a.Status)
}

func amountText(a api.Action) string {
	if a.Amount == nil {
		return ""
	}
	return money.Format(*a.Amount)
}

func timeText(at *time.Time) string {
	if at == nil {
		return ""
	}
	return at.UTC().Format(time.RFC3339)
}
