package mask_test

import (
	"fmt"
	"testing"

	"github.com/twokey/twokey/internal/mask"
	"github.com/twokey/twokey/internal/testenv"
)

func TestAValueIsHiddenHoweverItIsSpelt(t *testing.T) {
	t.Parallel()
	arguments := []byte(`{"bank":{"iban":"DE89 3704/\"x\"","pin":991177},"flag":true,"note":"pin 991177"}`)
	m := mask.New([]string{"bank", "flag", "absent"}, arguments, nil, []byte(`{"bank":"earlier"}`))

	testenv.Equal(t, string(m.Arguments(arguments)), `{"bank":"••••","flag":"••••","note":"pin ••••"}`)
	testenv.Equal(t, m.Text(`DE89 3704/"x", /DE89%203704%2F%22x%22?q=DE89+3704%2F%22x%22, earlier, iban`), "••••, /••••?q=••••, ••••, iban")
	testenv.Equal(t, string(m.Document([]byte(`{"991177":[991177,9007199254740993,"\u0065arlier"]}`))), `{"••••":["••••",9007199254740993,"••••"]}`)
	testenv.Equal(t, string(m.Document([]byte(`<p>991177`))), `<p>••••`)
	testenv.Equal(t, string(m.Document([]byte(`{"991177":1,"earlier":2}`))), `"••••"`)
}

func TestNoNamesHideNothing(t *testing.T) {
	t.Parallel()
	arguments := []byte(`{"card": "4242"}`)
	testenv.Equal(t, mask.New(nil, arguments).Arguments(arguments), arguments)
}

func TestAShortValueIsHiddenOnlyAsAWholeWord(t *testing.T) {
	t.Parallel()
	m := mask.New([]string{"code", "card"}, []byte(`{"code":104,"card":"42424242"}`))
	testenv.Equal(t, m.Text("104: re_1042, code_104, 2104, code%20104, x42424242x"), "••••: re_1042, code_••••, 2104, code%20••••, x••••x")
}

func TestAValueIsHiddenInAnyCaseAndGrouping(t *testing.T) {
	t.Parallel()
	m := mask.New([]string{"iban", "part", "sort", "phone", "name", "country"}, []byte(`{"iban":"de89370400440532013000",
		"part":"3704","sort":"20-45-77","phone":"+1 (555) 010-9999","name":"Jürgen Weiß","country":"IN"}`))
	for text, want := range map[string]string{
		"Pay DE89370400440532013000.":                     "Pay ••••.",
		"to DE89 3704 0044 0532 0130 00, twice":           "to ••••, twice",
		"DE89-3704-0044-0532-0130-00/de89.3704.0044":      "••••/de89.••••.0044",
		"DE89\u00a03704\u20110044\n0532\u200b0130 00":     "••••",
		"?to=DE89%203704%200044+0532+0130+00&n=1":         "?to=••••&n=1",
		"ＤＥ８９３７０４００４４０５３２０１３０００":                          "••••",
		"\xffİ DE89370400440532013000 \xff":               "\xffİ •••• \xff",
		"204577, 20 45 77, ref%20204577, 1 20 45 77":      "••••, ••••, ref%20••••, 1 ••••",
		"tel:15550109999 or 1.555.010.9999":               "tel:•••• or ••••",
		"JURGEN WEISS, JÜRGEN WEIẞ, Ju\u0308rgen  Weiß":   "••••, ••••, ••••",
		"order 1204577 of 2045.77 and $37.04, in, 3704x":  "order 1204577 of 2045.77 and $37.04, in, 3704x",
		"DE89 3704 0044 0532 0130 01 is another account.": "DE89 •••• 0044 0532 0130 01 is another account.",
	} {
		testenv.Equal(t, m.Text(text), want)
		testenv.Equal(t, m.Text(want), want)
	}
	testenv.Equal(t, string(m.Document([]byte(`{"to":"DE89 3704 0044 0532 0130 00","sort":204577}`))), `{"to":"••••","sort":"••••"}`)
}

func TestAMaskedTextFitsOnlyItsOriginal(t *testing.T) {
	t.Parallel()
	const text = "Pay DE893704 to Ann, then DE893704."
	for masked, want := range map[string]bool{
		text: true, "Pay •••• to Ann, then ••••.": true, "Pay ••••4 to ••••, then ••••4.": true,
		"Pay •••• to Bob, then ••••.": false, "Pay DE893704": false, "Pay •••• to Ann": false, "": false,
	} {
		testenv.Equal(t, fmt.Sprint(masked, mask.Fits(text, masked, false)), fmt.Sprint(masked, want))
	}
	testenv.True(t, mask.Fits(text, "Pay •••• to Ann, then ••", true))
}
