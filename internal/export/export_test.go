package export

import (
	"encoding/csv"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

func written(format Format, failure error, records ...Record) (string, error) {
	var out strings.Builder
	err := Write(&out, format, func(yield func(Record, error) bool) {
		for _, record := range records {
			if !yield(record, nil) {
				return
			}
		}
		if failure != nil {
			yield(Record{}, failure)
		}
	})
	return out.String(), err
}

func TestSpreadsheetsNeitherRunNorConvertText(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", "\u00a0\u200b＝1": "'\u00a0\u200b＝1",
		"\tx": "\"'\tx\"", "\rx": "\"'\rx\"", "\n=1": "\"'\n'=1\"", "x;=1+1;\n @A1": "\"x;'=1+1;\n '@A1\"",
		"4111111111111111": "'4111111111111111", "007": "'007", "12e5": "'12e5", "3-4": "'3-4", "1.10": "'1.10",
		"": "", "1042": "1042", "a=b": "a=b", "Grüße": "Grüße", `say "a, b"`: `"say ""a, b"""`,
		strings.Repeat("😀", maxCell): `"` + strings.Repeat("😀", maxCell/2) + cutNote + `"`,
	} {
		testenv.Equal(t, text(value), want)
	}
}

func TestCSVHasAMarkCRLFAndPlainAmounts(t *testing.T) {
	t.Parallel()
	at := time.Date(2027, 1, 31, 9, 5, 0, 0, time.UTC)
	file, err := written(CSV, nil,
		Record{CreatedAt: at, Amount: &api.Amount{Minor: 125050, Currency: "USD"}},
		Record{Amount: &api.Amount{Minor: 5000, Currency: "JPY"}}, Record{Amount: &api.Amount{Minor: 50, Currency: "KWD"}}, Record{})
	testenv.Must(t, err)
	testenv.Equal(t, strings.Count(file, "\r\n"), 5)
	rows, err := csv.NewReader(strings.NewReader(file)).ReadAll()
	testenv.Must(t, err)
	testenv.Equal(t, rows[0][0], "\uFEFFid")
	testenv.Equal(t, rows[1][1], "2027-01-31 09:05:00")
	for i, want := range []string{"amount currency", "1250.50 USD", "5000 JPY", "0.050 KWD", " "} {
		testenv.Equal(t, strings.Join(rows[i][6:8], " "), want)
	}
}

func TestAFailedExportNeverLooksComplete(t *testing.T) {
	t.Parallel()
	failure := errors.New("the database went away")
	for _, format := range []Format{CSV, JSONLines} {
		file, err := written(format, failure)
		testenv.ErrorIs(t, err, failure)
		testenv.Equal(t, file, "")
		file, err = written(format, failure, Record{ID: "act_1"})
		testenv.ErrorIs(t, err, failure)
		testenv.Contains(t, file, "act_1", "\n"+Incomplete+"\r\n")
	}
}
