package policy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

// withOwnSchema gives the tool up_it a schema in the file.
func withOwnSchema(t *testing.T, schema string) *policy.Policy {
	t.Helper()
	it := calls.Offer{Name: "it", Schema: jsontext.Value("{}"), OutputSchema: jsontext.Value(`{"type":"object"}`)}
	return bound(t, withUpstream+"  up_it: {upstream: up, effects: [read], schema: "+schema+"}\n", it)
}

// judge checks that up_it takes one value of its argument v, and refuses another. Either may be empty.
func judge(t *testing.T, p *policy.Policy, takes, refuses string) {
	t.Helper()
	if takes != "" {
		_, err := p.Assess(t.Context(), propose(t, "up_it", `{"v":`+takes+`}`), shop{})
		testenv.Must(t, err)
	}
	if refuses != "" {
		_, err := p.Assess(t.Context(), propose(t, "up_it", `{"v":`+refuses+`}`), shop{})
		refused(t, err, api.CodeInvalidArguments, "do not fit")
	}
}

func TestPatternsAreThoseOfECMA262(t *testing.T) {
	t.Parallel()
	for pattern, c := range map[string][2]string{
		`^(?!-)[a-z.-]+@[a-z.]+$`:            {`"a-b@c.d"`, `"-a@c.d"`},
		`^(?!-)[a-z]+$`:                      {`"a"`, `"a\n"`},
		`^[\u0020-\u007e]+$`:                 {`"a ~"`, `"é"`},
		`^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$`:     {`"-1.50"`, `"١"`},
		`^(?<quote>['"]).*\k<quote>(?<!x')$`: {`"'a'"`, `"'x'"`},
		`^(?=.)[\p{L}\u{1F600}\-]+$`:         {`"é-😀"`, `"1"`},
		`(?i)^[[:alpha:]]+\z`:                {`"aB"`, `"a1"`}, // Go's own, which older policies may have.
	} {
		t.Run(pattern, func(t *testing.T) {
			t.Parallel()
			schema := fmt.Sprintf(`{"properties":{"v":{"pattern":%s}}}`, canon.Marshal(pattern))
			judge(t, withOwnSchema(t, schema), c[0], c[1])
			judge(t, bound(t, withUpstream, offer("it", schema)), c[0], c[1])
		})
	}
	testenv.Contains(t, problemsOf(t, withUpstream+`  up_it: {upstream: up, effects: [read], schema: {pattern: "(a"}}`).Error(), "pattern", "missing closing")
}

func TestAPatternThatTakesTooLongRefusesTheCall(t *testing.T) {
	t.Parallel()
	const slow = `{"pattern":"^(?=.)(a|aa|a{3})+\\1$"}`
	endless, brief := `"`+strings.Repeat("a", 100)+`b"`, `"`+strings.Repeat("a", 22)+`b",`
	for name, c := range map[string]struct{ schema, value, sound string }{
		"one text":   {slow, endless, `"aa"`},
		"under not":  {`{"not":` + slow + `}`, endless, `"b"`},
		"many texts": {`{"items":{"not":` + slow + `}}`, "[" + strings.Repeat(brief, 20000) + `""]`, `["b"]`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := withOwnSchema(t, `{"properties":{"v":`+c.schema+`}}`)
			_, err := p.Assess(t.Context(), propose(t, "up_it", `{"v":`+c.value+`}`), shop{})
			refused(t, err, api.CodeInvalidArguments, "takes too long")
			judge(t, p, c.sound, "")
		})
	}
}

func TestWhatIsNoJSONSchemaInAnUpstreamsIsMendedAndTheRestEnforced(t *testing.T) {
	t.Parallel()
	for _, dialect := range []string{"", "http://json-schema.org/draft-07/schema#", "https://example.com/own"} {
		for _, c := range []struct{ sent, shown, takes, refuses string }{
			{`{"required":null,"type":"object"}`, `{"type":"object"}`, `{}`, `1`},
			{`{"exclusiveMinimum":true,"minimum":0}`, `{"exclusiveMinimum":0}`, `0.1`, `0`},
			{`{"exclusiveMaximum":false,"maximum":5}`, `{"maximum":5}`, `5`, `6`},
			{`{"exclusiveMaximum":true,"type":"number"}`, `{"type":"number"}`, `5`, `"5"`},
			{`{"enum":[1234567890123456789]}`, `{"enum":[1234567890123456789]}`, `1234567890123456789`, `1234567890123456788`},
			{`{"items":{"description":null,"required":true,"type":"string"}}`, `{"items":{"type":"string"}}`, `["a"]`, `[1]`},
			{`{"anyOf":[{"maxLength":1,"type":"text"},{"type":"null"}]}`, `{"anyOf":[{"maxLength":1},{"type":"null"}]}`, `"a"`, `"ab"`},
			{`{"maxLength":1,"pattern":"(a"}`, `{"maxLength":1}`, `"b"`, `"bb"`},
			{`{"properties":{"type":"string"}}`, `{"properties":{"type":{}}}`, `{"type":1}`, ""},
			{`{"format":"date-time","type":"string"}`, `{"format":"date-time","type":"string"}`, `"2027-04-12T08:30:00"`, `1`},
		} {
			t.Run(dialect+c.sent, func(t *testing.T) {
				schema := `"properties":{"v":` + c.sent + `},"required":null}`
				if dialect != "" {
					schema = `"$schema":"` + dialect + `",` + schema
				}
				p := bound(t, withUpstream, offer("it", "{"+schema))
				testenv.Equal(t, len(p.Mismatches), 0)
				tools := p.Tools("support", api.Narrowing{})
				it := tools[slices.IndexFunc(tools, func(tool api.Tool) bool { return tool.Name == "up_it" })]
				testenv.Contains(t, string(it.Schema), `"properties":{"v":`+c.shown+`}}`)
				judge(t, p, c.takes, c.refuses)
			})
		}
	}
	judge(t, withOwnSchema(t, `{"properties":{"v":{"format":"date-time"}}}`), `"2027-04-12T08:30:00Z"`, `"2027-04-12T08:30:00"`)
}

func TestAToolWhoseNameTwokeyCannotHaveIsCalledUnderAnother(t *testing.T) {
	t.Parallel()
	source := withUpstream + "  up_stock_reserve: {upstream: up, effects: [read]}\n"
	p := bound(t, source, offer("stock/reserve", "{}"), offer("库存", "{}"), offer("a/b", "{}"), offer("a_b", "{}"))
	for ours, theirs := range map[string]string{"up_stock_reserve": "stock/reserve", "up_u5e93u5b58": "库存", "up_a_b": "a_b"} {
		assessment, err := p.Assess(t.Context(), propose(t, ours, "{}"), shop{})
		testenv.Must(t, err)
		testenv.Equal(t, assessment.Facts.Call.MCP.Tool, theirs)
		testenv.Equal(t, assessment.Facts.Call.ReadOnly, ours == "up_stock_reserve")
	}
	testenv.Equal(t, len(p.Mismatches), 1)
}

func TestOnlyASoundOutputSchemaIsPassedOn(t *testing.T) {
	t.Parallel()
	for schema, sound := range map[string]bool{
		`{"properties":{"a":{"type":"string"}},"type":"object"}`: true,
		`{"required":null,"type":"object"}`:                      false,
		`{"type":"array"}`:                                       false,
		`{"properties":{}}`:                                      false,
		`{"properties":{"a":true},"type":"object"}`:              false,
		`{"$ref":"#/$defs/gone","type":"object"}`:                false,
	} {
		p := bound(t, withUpstream, calls.Offer{Name: "it", Schema: jsontext.Value("{}"), OutputSchema: jsontext.Value(schema)})
		testenv.Equal(t, fmt.Sprint(schema, string(p.OutputSchema("up_it")) == schema), fmt.Sprint(schema, sound))
	}
	testenv.Equal(t, withOwnSchema(t, "{}").OutputSchema("up_it"), nil)
}

// Catalogues once held such a number rounded, and approvals name the digest of that.
func TestALargeIntegerInASchemaLeavesItsDigestAsItWas(t *testing.T) {
	t.Parallel()
	testenv.Equal(t, offer("it", `{"maximum":9223372036854775807}`).SchemaDigest(), canon.DigestBytes([]byte(`{"maximum":9223372036854776000}`)))
}

func TestAPaymentsArgumentsCannotDifferOnlyInLetterCase(t *testing.T) {
	t.Parallel()
	for _, more := range []string{`"Amount": 5000`, `"lines": [{"sum": 1, "ſum": 5000}]`} {
		_, err := load(t, payment).Assess(t.Context(), propose(t, "act", `{"amount": 1, "currency": "USD", `+more+`}`), shop{})
		refused(t, err, api.CodeInvalidArguments, "differ only in letter case")
	}
	assess(t, oneTool(), `{"http_proxy": "a", "HTTP_PROXY": "a"}`, nil)
}
