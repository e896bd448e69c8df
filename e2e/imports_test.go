package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twokey/twokey/internal/testenv"
)

const module = "github.com/twokey/twokey/"

// packageOrder returns the row of each package in the table of docs/architecture.md.
func packageOrder(t *testing.T) map[string]int {
	t.Helper()
	page, err := os.ReadFile("../docs/architecture.md")
	testenv.Must(t, err)
	_, table, _ := strings.Cut(string(page), "## Packages")
	table, _, _ = strings.Cut(table, "\n## ")
	rows := map[string]int{}
	for i, cell := range regexp.MustCompile("(?m)^\\| (`.*?`) \\|").FindAllStringSubmatch(table, -1) {
		for name := range strings.SplitSeq(strings.ReplaceAll(cell[1], "`", ""), ", ") {
			rows[name] = i
		}
	}
	return rows
}

// rowOf goes by the nearest folder that the table names.
func rowOf(t *testing.T, rows map[string]int, path string) int {
	t.Helper()
	for folders := strings.Split(path, "/"); len(folders) > 0; folders = folders[:len(folders)-1] {
		if row, listed := rows[strings.Join(folders, "/")]; listed {
			return row
		}
	}
	t.Fatalf("docs/architecture.md does not list the package %s", path)
	return 0
}

func TestImportsPointDownTheArchitectureTable(t *testing.T) {
	t.Parallel()
	rows := packageOrder(t)
	format := `{{.ImportPath}} {{join .Imports " "}} {{join .TestImports " "}} / {{join .XTestImports " "}}`
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", format, module+"...").Output()
	testenv.Must(t, err)
	top := func(path string) string { return strings.Split(path, "/")[0] }
	between := map[[2]string]bool{}
	for line := range strings.Lines(string(listing)) {
		paths := strings.Fields(line)
		from, outsideTests := strings.TrimPrefix(paths[0], module), slices.Index(paths, "/")
		for i, path := range paths[1:] {
			to, ours := strings.CutPrefix(path, module)
			// A package's tests may use the others in its folder.
			if !ours || (i >= outsideTests && top(to) == top(from)) {
				continue
			}
			if rowOf(t, rows, to) < rowOf(t, rows, from) {
				t.Errorf("%s imports %s, which is above it", from, to)
			}
			between[[2]string{top(from), top(to)}] = true
			if top(from) != top(to) && between[[2]string{top(to), top(from)}] {
				t.Errorf("the folders %s and %s import each other, as where %s imports %s", top(from), top(to), from, to)
			}
		}
	}
	testenv.Less(t, 50, len(between))
}
