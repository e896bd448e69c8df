package mask_test

import (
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
