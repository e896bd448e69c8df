package policy_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
)

var monday = time.Date(2027, 4, 12, 8, 30, 0, 0, time.UTC)

// assessAt assesses a call that was submitted on monday, and is checked some time later.
func assessAt(t *testing.T, source string, later time.Duration) (*policy.Assessment, error) {
	t.Helper()
	return load(t, source).Assess(t.Context(), propose(t, "act", `{"local": "2027-04-12T08:30:00"}`).At(monday, monday.Add(later)), shop{})
}

func TestTimesAreReadComparedAndWritten(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		"submitted_at":                   `"2027-04-12T08:30:00Z"`,
		"submitted_at + duration('90m')": `"2027-04-12T10:00:00Z"`,
		"[submitted_at.getHours(), submitted_at.getHours('Asia/Tokyo'), submitted_at.getDayOfWeek()]": "[8,17,1]",
		"timestamp('2027-04-12T10:30:00+02:00') == submitted_at":                                      "true",
		"timestamp(1807518600) == submitted_at":                                                       "true",
		"timestamp(args.local, 'America/New_York') - submitted_at":                                    `"14400s"`,
		"timestamp('2027-01-12 08:30:00.5', 'America/New_York')":                                      `"2027-01-12T13:30:00.5Z"`,
		"timestamp('2027-04-12', 'Europe/Berlin')":                                                    `"2027-04-11T22:00:00Z"`,
		"timestamp('2027-04-12T08:30:00Z', 'Asia/Tokyo')":                                             `"2027-04-12T08:30:00Z"`,
	} {
		assessment, err := assessAt(t, sending(expression), time.Hour)
		testenv.Must(t, err)
		testenv.Equal(t, string(assessment.Facts.Call.HTTP.Body), want)
	}
}

func TestAMisreadTimeSaysWhatToWrite(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		"timestamp(args.local)":                    `has no zone, so name the one that it is in, as in timestamp(text, "UTC")`,
		"timestamp(args.local + '!')":              "needs a time such as 2027-04-12T08:30:00Z",
		"timestamp(args.local, args.local)":        "IANA name",
		"duration(args.local)":                     `a day is "24h"`,
		"submitted_at != args.local":               "put timestamp() around the string",
		"submitted_at in ['2027-04-12T08:30:00Z']": "put timestamp() around the string",
	} {
		_, err := assessAt(t, sending(expression), 0)
		refused(t, err, api.CodePolicyError, want)
	}
}

func TestAMiswrittenTimeDoesNotLoad(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		"timestamp('2027-04-12')":                "has no zone",
		"timestamp('12/04/2027')":                "needs a time such as 2027-04-12T08:30:00Z",
		"timestamp('12/04/2027', 'UTC')":         "needs a time such as 2027-04-12T08:30:00Z",
		"timestamp(args.local, 'Eastern')":       "IANA name",
		"timestamp(args.local, '')":              "IANA name",
		"submitted_at.getHours('Europe/Berln')":  "getHours needs the IANA name",
		"duration('7d')":                         `a day is "24h"`,
		"submitted_at != '2027-04-12T08:30:00Z'": "put timestamp() around the string",
	} {
		testenv.Contains(t, problemsOf(t, sending(expression)).Error(), want)
	}
	load(t, sending("submitted_at.getHours('+02:00')"))
}

func TestNowIsForRulesAndRequirementsOnly(t *testing.T) {
	t.Parallel()
	source := oneTool(`require: [{that: "now - submitted_at < duration('2h')", else: "It is {{ now }}."}]`) +
		rules(`{name: freeze, when: "now.getHours() >= 9", decision: deny, message: "Frozen at {{ now.getHours() }}."}`)
	for later, want := range map[time.Duration]string{0: "", time.Hour: "Frozen at 9."} {
		assessment, err := assessAt(t, source, later)
		testenv.Must(t, err)
		testenv.Equal(t, decide(t, assessment, policy.Usage{}).Denial(), want)
	}
	_, err := assessAt(t, source, 2*time.Hour)
	refused(t, err, api.CodeRequirementFailed, "It is 2027-04-12T10:30:00Z.")

	for _, source := range []string{
		sending("now"), oneTool("let: {at: now}"), oneTool(`summary: "{{ now }}"`),
		oneTool(`targets: [{name: a, url: "https://shop.example/{{ now }}"}]`),
		oneTool() + rules("{name: cap, decision: deny, over: {per: now, window: 1h, count: 1}}"),
	} {
		testenv.Contains(t, problemsOf(t, source).Error(), "now differs at each check", "use submitted_at")
	}
}

func TestARefusalByOverSaysWhatRoomIsLeft(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		limit, amount string
		earlier       policy.Usage
		want          string
	}{
		{"amount: 500", "200", policy.Usage{Minor: 380_50, Oldest: monday}, "500 USD in 1d, and 119.5 USD is left. There is more room from 2027-04-13T08:30:01Z."},
		{"amount: 500", "600", policy.Usage{Minor: 100_00, Oldest: monday}, "500 USD in 1d, and 400 USD is left. This one alone is over the limit."},
		{"amount: 500", "1", policy.Usage{Minor: 700_00}, "500 USD in 1d, and nothing is left."},
		{"count: 1", "1", policy.Usage{Count: 1, Oldest: monday}, "1 action in 1d, and nothing is left. There is more room from 2027-04-13T08:30:01Z."},
	} {
		source := payment + rules("{name: cap, decision: deny, message: Too much., over: {window: 1d, "+c.limit+"}}")
		assessment := assess(t, source, fmt.Sprintf(`{"amount":%s,"currency":"USD"}`, c.amount), nil)
		testenv.Equal(t, decide(t, assessment, c.earlier).Denial(), "Too much. The limit is "+c.want)
	}
}
