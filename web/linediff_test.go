package web

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/a-h/templ"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/calls"
)

func TestADiffHoldsBothTextsWithTheirLineNumbers(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	pick := func() string { return []string{"a\n", "b\n", "a\r\n", "\n", "c"}[random.IntN(5)] }
	for range 500 {
		var before, after string
		for rarity, n := 1+random.IntN(30), random.IntN(400); n > 0; n-- {
			if piece := pick(); random.IntN(rarity) == 0 {
				before, after = before+piece, after+pick()
			} else {
				before, after = before+piece, after+piece
			}
		}
		var was, is []string
		for _, s := range diffLines(before, after) {
			for row := range s.rows() {
				if s.kind != added {
					testenv.Equal(t, row.before, fmt.Sprint(len(was)+1))
					was = append(was, row.lines...)
				}
				if s.kind != removed {
					testenv.Equal(t, row.after, fmt.Sprint(len(is)+1))
					is = append(is, row.lines...)
				}
			}
			testenv.False(t, s.folded && s.kind != kept)
		}
		testenv.Equal(t, []string{strings.Join(was, ""), strings.Join(is, "")}, []string{before, after})
	}
}

func renderChange(t *testing.T, op calls.FileOp, was calls.FileState, content string) string {
	t.Helper()
	html, err := templ.ToGoHTML(t.Context(), fileDiff(fileChange{&calls.File{Op: op, Content: content}, was}, false))
	testenv.Must(t, err)
	return string(html)
}

func holding(text string) calls.FileState { return calls.FileState{Exists: true, Text: &text} }

func TestAFileChangeShowsWhatWouldNotShowByItself(t *testing.T) {
	t.Parallel()
	binary := calls.FileState{Exists: true, Size: 1536}
	for name, c := range map[string]struct {
		op      calls.FileOp
		was     calls.FileState
		content string
		want    []string
	}{
		"a new file":       {calls.WriteFile, calls.FileState{}, "<b>\u202e\n", []string{"Create", "&lt;b&gt;", "U+202E"}},
		"an empty file":    {calls.WriteFile, calls.FileState{}, "", []string{"The file is empty."}},
		"no change":        {calls.WriteFile, holding("a\n"), "a\n", []string{"the same as the old"}},
		"line endings":     {calls.WriteFile, holding("a\nb\n"), "a\r\nb", []string{"Modify", "CRLF", "no newline at the end"}},
		"a lone CR":        {calls.WriteFile, holding(""), "a\rb\r", []string{"a<span class=\"mark\">U+000D</span>b<span class=\"mark\">U+000D"}},
		"trailing space":   {calls.WriteFile, holding("a\n"), "a \n", []string{`<span class="trailing"> </span>`}},
		"over a binary":    {calls.WriteFile, binary, "text\n", []string{"Modify", "1.5 KiB, not text", ">text<"}},
		"a deletion":       {calls.DeleteFile, holding("lost\n"), "", []string{"Delete", "patch-line removed", ">lost<"}},
		"deleting a photo": {calls.DeleteFile, binary, "", []string{"All of it is lost."}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Contains(t, renderChange(t, c.op, c.was, c.content), c.want...)
		})
	}
}

func TestTheLargestFileIsShownWholeInFewElements(t *testing.T) {
	t.Parallel()
	for piece, shown := range map[string]string{"x\n": "+ x\n", "\x01": "‹U+0001›", "<\r\n": "+ &lt;‹CRLF›\n"} {
		times := 1 << 20 / len(piece)
		html := renderChange(t, calls.WriteFile, holding(strings.Repeat("old\n", 1<<18)), strings.Repeat(piece, times))
		testenv.Equal(t, strings.Count(html, shown), times)
		if elements := strings.Count(html, "</"); elements > 10_000 {
			t.Errorf("a file of %q takes %d elements", piece, elements)
		}
	}
}
