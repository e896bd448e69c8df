package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

const sample = `{"whole":3,"half":0.5,"noisy":0.30000000000000004,"text":"Ab c","nothing":null,
	"id":9007199254740993,"unsigned":18446744073709551615,"huge":123456789012345678901234567891,
	"prices":[10,0.1,0.2],"lines":[{"sku":"b","price":20},{"sku":"a","price":1.5}],"map":{"z":1,"a":2,"m":3}}`

// sending returns a file whose tool sends the expression's value as its body.
func sending(expression string) string {
	return oneTool(fmt.Sprintf(`http: {method: POST, url: "https://shop.example/", body: %q}`, expression))
}

func checkValues(t *testing.T, want map[string]string) {
	t.Helper()
	for expression, value := range want {
		t.Run(expression, func(t *testing.T) {
			t.Parallel()
			testenv.Equal(t, string(assess(t, sending(expression), sample, nil).Facts.Call.HTTP.Body), value)
		})
	}
}

func TestWholeAndFractionalNumbersMix(t *testing.T) {
	t.Parallel()
	checkValues(t, map[string]string{
		"args.whole + args.half":                 "3.5",
		"1 - 0.9":                                "0.1",
		"19.99 * 100":                            "1999",
		"[7 / 2, 6 / 2, 7.5 % 2, -7 % 2]":        "[3.5,3,1.5,-1]",
		"1 / 3 * 3 == 1":                         "true",
		"[-args.half, -args.whole]":              "[-0.5,-3]",
		"[3 == 3.0, args.whole > 2.5, 1u < 1.5]": "[true,true,true]",
		"[args.whole in [3.0], 3 in [1.5, 3]]":   "[true,true]",
		"3 in [1.5, 3.0]":                        "true",
		"args.prices[4 / 2]":                     "0.2",
		"args.whole > 2 ? 1 : 0.5":               "1",
		"args.?absent.orValue(0) + 0.5":          "0.5",
		"[int(7 / 2), double('1.5') + 1]":        "[3,2.5]",
		"[string(1250000.5), string(2.0)]":       `["1250000.5","2"]`,
		"'%.2f %.2f'.format([args.whole, 0.5])":  `"3.00 0.50"`,
		"'%.2f %d'.format([1 + 2, 1.5 * 2])":     `"3.00 3"`,
	})
}

func TestFloatNoiseFlipsNoComparison(t *testing.T) {
	t.Parallel()
	checkValues(t, map[string]string{
		"0.2 <= 0.3 - 0.1":                               "true",
		"0.1 + 0.2 == 0.3":                               "true",
		"[args.noisy == 0.3, args.noisy != 0.3]":         "[true,false]",
		"[args.noisy > 0.3, 0.3 >= args.noisy]":          "[false,true]",
		"[args.noisy in [0.3], 0.31 in [0.3]]":           "[true,false]",
		"99999999999.99 < 100000000000":                  "true",
		"1000000.1 - 999999.9 == 0.2":                    "true",
		"sum(args.prices) == 10.3":                       "true",
		"minor(args.noisy, 'usd')":                       "30",
		"[minor(5, 'JPY'), minor(1.005, 'KWD')]":         "[5,1005]",
		"[major(1999, 'usd'), major(5, 'JPY')]":          "[19.99,5]",
		"[minor(-2.5, 'USD'), major(-1, 'KWD')]":         "[-250,-0.001]",
		"[sum([]), sum(args.lines.map(l, 0.1))]":         "[0,0.2]",
		"sum(zip([2, 3], [0.1, 1]).map(p, p[0] * p[1]))": "3.2",
	})
}

func TestPickTakesEachElementOnce(t *testing.T) {
	t.Parallel()
	const lines = "[{'k': 'a', 'n': 1}, {'k': 5, 'n': 2}, {'k': 'a', 'n': 3}]"
	picked := func(values string) string { return "pick(" + lines + ", 'k', " + values + ").map(l, l.n)" }
	checkValues(t, map[string]string{
		picked("['a', 5, 'a']"):   "[1,2,3]",
		picked("[5.0, 'a']"):      "[2,1]",
		picked("['a', 'a', 'a']"): "[1,3]",
		picked("['5', 'b']"):      "[]",
		picked("[]"):              "[]",
	})
}

func TestBigIDsKeepEveryDigit(t *testing.T) {
	t.Parallel()
	checkValues(t, map[string]string{
		"[args.id, args.unsigned, args.huge]":                    "[9007199254740993,18446744073709551615,123456789012345678901234567891]",
		"[args.id == 9007199254740992, args.id > args.id - 1]":   "[false,true]",
		"args.id == 9007199254740992.0":                          "false",
		"[args.huge == args.huge + 1, args.huge in [args.huge]]": "[false,true]",
		"9223372036854775807 + 1":                                "9223372036854775808",
		"string(args.huge)":                                      `"123456789012345678901234567891"`,
		"args":                                                   string(propose(t, "act", sample).Arguments),
	})
}

func TestExtensionsAndMacrosWork(t *testing.T) {
	t.Parallel()
	checkValues(t, map[string]string{
		"[tool, agent, run, on_behalf_of]":                                                        `["act","bot","ticket-7","ann@example.com"]`,
		"args.text.lowerAscii().split(' ').join('-') + '!'":                                       `"ab-c!"`,
		"(args.text + 'd').matches('^A.*d$') && 'a' < 'b'":                                        "true",
		"[args.text == 3, args.nothing == null, args.map == args.map]":                            "[false,true,true]",
		"['a' in args.map, 'b' in ['a'], 1 in {1: 2}]":                                            "[true,false,true]",
		"([1] + args.prices).distinct().slice(0, 2)":                                              "[1,10]",
		"[[1], [2]].flatten().reverse()":                                                          "[2,1]",
		"args.prices.sort()":                                                                      "[0.1,0.2,10]",
		"['b', 'a'].sort()":                                                                       `["a","b"]`,
		"sets.contains(args.prices, [10.0])":                                                      "true",
		"[math.greatest(args.prices), math.least(1, args.half)]":                                  "[10,0.5]",
		"[math.round(args.whole), math.ceil(args.half), math.abs(-2)]":                            "[3,1,2]",
		"[math.floor(7 / 2), math.round(2), math.sqrt(9)]":                                        "[3,2,3]",
		"args.lines.sortBy(l, l.price).map(l, l.sku)":                                             `["a","b"]`,
		"args.lines.filter(item, item.price > 2).map(item, item.sku)":                             `["b"]`,
		"args.prices.map(amount, amount < 1, amount * 2)":                                         "[0.2,0.4]",
		"args.prices.sortBy(amount, -amount)":                                                     "[10,0.2,0.1]",
		"args.prices.all(vars, vars > 0)":                                                         "true",
		"args.prices.exists(currency, currency == 10.0)":                                          "true",
		"args.prices.exists_one(p, p > 1)":                                                        "true",
		"args.lines.map(l, args.prices.filter(l, l > 1).size())":                                  "[1,1]",
		"args.prices.transformList(i, p, i + p)":                                                  "[10,1.1,2.2]",
		"[has(args.text), has(args.absent), has(args.map.a)]":                                     "[true,false,true]",
		"has(args.absent) && args.absent > 1":                                                     "false",
		"[args.?text.orValue('x'), args.map[?'q'].hasValue()]":                                    `["Ab c",false]`,
		"{'a': args.whole, ?'b': args.?absent}":                                                   `{"a":3}`,
		"[args.?whole, args.?absent]":                                                             "[3,null]",
		"timestamp('2027-01-02T00:00:00Z') - timestamp('2027-01-01T00:00:00Z') > duration('23h')": "true",
		"{{ args.whole }}":                                                                        "3",
	})
}

// The review digest covers the summary and the body, so another order would void approvals.
func TestMapsAreWalkedInKeyOrder(t *testing.T) {
	t.Parallel()
	const nine = "{'i':1,'h':1,'g':1,'f':1,'e':1,'d':1,'c':1,'b':1,'a':1}"
	checkValues(t, map[string]string{
		"args.map.map(k, k)":                             `["a","m","z"]`,
		"args.map.transformList(k, v, v)":                "[2,3,1]",
		nine + ".map(k, k).join()":                       `"abcdefghi"`,
		nine + ".transformMap(k, v, v).map(k, k).join()": `"abcdefghi"`,
		"{10:1, 9:1, 8:1, 7:1}.transformList(k, v, k)":   "[7,8,9,10]",
	})
}

func TestAnExpressionThatFailsDenies(t *testing.T) {
	t.Parallel()
	for expression, cause := range map[string]string{
		"args.absent":                  "no such key: absent",
		"args.prices[3]":               "out of bounds",
		"args.whole / 0":               "division by zero",
		"args.whole % 0.0":             "division by zero",
		"args.text + 1":                "cannot apply + to a string and a number",
		"args.nothing < 1":             "cannot apply < to null and a number",
		"1 in args.text":               "cannot apply in to a number and a string",
		"double('NaN') > 1":            "cannot apply >",
		"double('Inf')":                "no JSON form",
		"1e308 * 10":                   "out of range",
		"int(args.huge)":               "big integer",
		"sum(['a'])":                   "cannot apply +",
		"sum(args.map)":                "sum needs a list",
		"pick(args.map, 'k', [])":      "pick needs a list",
		"pick([1], 'k', [1])":          "has no field k",
		"pick([{'j': 1}], 'k', [1])":   "a string or a number in every k",
		"pick([{'k': 1}], 'k', [[1]])": "looks for strings or numbers",
		"zip([1], [1, 2])":             "same length",
		"minor(0.001, 'USD')":          "finer than USD",
		"major(1, 'XYZ')":              "ISO 4217",
		"{1: 2}":                       "key must be a string",
		"args.text.map(c, c)":          "iterable",
		"args.lines.sort()":            "must be comparable",
		"lists.range(2000).map(a, lists.range(2000).map(b, a)).size()": "limit",
	} {
		t.Run(expression, func(t *testing.T) {
			t.Parallel()
			_, err := try(t, sending(expression), sample, nil)
			refused(t, err, api.CodePolicyError, "tools.act.http.body (line 6)", cause)
		})
	}
}

func TestTheCostLimitCountsWorkOnLongLists(t *testing.T) {
	t.Parallel()
	arguments := `{"list":[` + strings.Repeat("0.5,", 4999) + `0.5]}`
	testenv.Equal(t, string(assess(t, sending("sum(args.list.map(x, x * 2))"), arguments, nil).Facts.Call.HTTP.Body), "5000")
	for _, expression := range []string{
		"args.list.all(x, sum(args.list) > 0)",
		"args.list.all(x, size(zip(args.list, args.list)) > 0)",
		"args.list.all(x, size(pick([], 'k', args.list)) == 0)",
		"args.list.all(x, args.list == args.list)",
		"args.list.exists(x, 'a' in args.list)",
	} {
		t.Run(expression, func(t *testing.T) {
			t.Parallel()
			_, err := try(t, sending(expression), arguments, nil)
			refused(t, err, api.CodePolicyError, "cost limit")
		})
	}
}

func TestDeepAndWideValuesAreUsable(t *testing.T) {
	t.Parallel()
	deep := strings.Repeat("[", 63) + strings.Repeat("]", 63)
	arguments := `{"deep":` + deep + `,"wide":[` + strings.Repeat(`{"n":1},`, 19_999) + `{"n":1}]}`
	body := assess(t, sending("[args.deep, size(args), sum(args.wide.map(w, w.n))]"), arguments, nil).Facts.Call.HTTP.Body
	testenv.Equal(t, string(body), "["+deep+",2,20000]")
}

func TestAResultCannotGrowWithoutBound(t *testing.T) {
	t.Parallel()
	arguments := `{"text":"` + strings.Repeat("x", 1<<19) + `"}`
	for _, expression := range []string{
		"lists.range(9000).map(i, args.text)",
		"lists.range(9000).transformMapEntry(i, n, {string(n): args.text})",
	} {
		_, err := try(t, sending(expression), arguments, nil)
		refused(t, err, api.CodePolicyError, "larger than 16 MiB")
	}
}

func TestProseShowsValuesAsTheyAre(t *testing.T) {
	t.Parallel()
	source := oneTool(`summary: >`, `  ${{ args.half }} {{args.text}} {{ args.nothing }} {{ args.id }}`, `  {{ {'a': {'b': '}}'}} }} ${HOME}`)
	testenv.Equal(t, assess(t, source, sample, nil).Facts.Summary, `$0.5 Ab c null 9007199254740993 {"a":{"b":"}}"}} ${HOME}`)
}
