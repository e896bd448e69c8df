package export

import (
	"encoding/csv"
	"regexp"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

// Text stays in its cell, gains only apostrophes, and starts no formula whichever separator the reader goes by.
func FuzzCSV(f *testing.F) {
	for _, seed := range []string{"=1+1", "a;\"=b\",\r\n@c", " \t-2", "007", "é\xff\x00", ";;=a;=b", `"+`} {
		f.Add(seed)
	}
	atStart, afterBreak := regexp.MustCompile(`^\s*[=+@-]`), regexp.MustCompile(`[;\r\n][\s"]*[=+@-]`)
	bare := strings.NewReplacer("'", "", "\r", "") // encoding/csv drops carriage returns.
	f.Fuzz(func(t *testing.T, summary string) {
		rows, err := csv.NewReader(strings.NewReader(csvRow(Record{Summary: summary, Tool: "before", Reference: "after"}))).ReadAll()
		testenv.Must(t, err)
		testenv.Equal(t, []int{len(rows), len(rows[0])}, []int{1, len(columns)})
		if len(summary) <= maxCell {
			testenv.Equal(t, bare.Replace(rows[0][5]), bare.Replace(summary))
		}
		testenv.Equal(t, atStart.FindString(rows[0][5])+afterBreak.FindString(text(summary)), "")
	})
}
