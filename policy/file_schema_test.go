package policy

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy/internal/yamltree"
)

// shape is the part of a schema that says where keys may stand.
type shape struct {
	Description string            `json:"description"`
	Ref         string            `json:"$ref"`
	Properties  map[string]*shape `json:"properties"`
	Items       *shape            `json:"items"`
	Others      otherKeys         `json:"additionalProperties"`
	Definitions map[string]*shape `json:"definitions"`
}

type otherKeys struct {
	refused bool
	value   *shape
}

func (o *otherKeys) UnmarshalJSON(text []byte) error {
	if o.refused = string(text) == "false"; o.refused {
		return nil
	}
	return json.Unmarshal(text, &o.value)
}

// It loads a file for each place in the schema, with a mapping there and then a list of them, and notes
// the keys that the loader asks for. It is not parallel, since it listens to every load in the process.
func TestTheSchemaHasTheLoadersKeysAtEveryPlace(t *testing.T) {
	loader, schema := map[string][]string{}, map[string][]string{}
	before := yamltree.KeysSeen
	defer func() { yamltree.KeysSeen = before }()
	yamltree.KeysSeen = func(place string, known []string) { loader[place] = slices.Sorted(slices.Values(known)) }

	var root shape
	testenv.Must(t, json.Unmarshal([]byte(FileSchema), &root))
	var visit func(s *shape, place, file string)
	visit = func(s *shape, place, file string) {
		if s.Ref != "" {
			s = root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
		}
		holding := func(value string) string { return strings.Replace(file, "HERE", value, 1) }
		for _, probe := range []string{"{}", "[{}]", "{x: {}}"} {
			_, _ = Load([]byte(holding(probe))) // Few of them are whole files.
		}
		if s.Others.refused {
			schema[place] = slices.Sorted(maps.Keys(s.Properties))
		}
		for key, child := range s.Properties {
			if child.Description == "" {
				t.Errorf("%s.%s has no description", place, key)
			}
			visit(child, strings.TrimPrefix(place+"."+key, "."), holding("{"+key+": HERE}"))
		}
		if s.Items != nil {
			visit(s.Items, place+"[0]", holding("[HERE]"))
		}
		if s.Others.value != nil {
			visit(s.Others.value, place+".x", holding("{x: HERE}"))
		}
	}
	visit(&root, "", "HERE")
	// The Stripe tool's built-in checks are read there too, but no file can hold them.
	maps.DeleteFunc(loader, func(place string, _ []string) bool { return strings.HasPrefix(place, "tools.x.stripe.require[") })
	testenv.Equal(t, schema, loader)
}

func schemaFault(t *testing.T, schema *schema, source []byte) error {
	t.Helper()
	tree, fault := yamltree.Parse(source)
	if fault != nil {
		return fault
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(tree.JSON()))
	testenv.Must(t, err)
	return schema.Validate(document)
}

var (
	isPolicy  = regexp.MustCompile(`(?m)^version: 1$`)
	yamlBlock = regexp.MustCompile("(?s)```yaml\n(.*?)```")
)

func TestEveryPolicyInTheRepositoryFitsTheSchema(t *testing.T) {
	t.Parallel()
	schema, err := compileSchema([]byte(FileSchema))
	testenv.Must(t, err)
	var checked []string
	testenv.Must(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == "node_modules" || entry.Name() == ".git") {
			return fs.SkipDir
		}
		if extension := filepath.Ext(path); err != nil || (extension != ".yaml" && extension != ".md") {
			return err
		}
		content, err := os.ReadFile(path)
		sources := [][]byte{content}
		if filepath.Ext(path) == ".md" {
			sources = nil
			for _, block := range yamlBlock.FindAllSubmatch(content, -1) {
				sources = append(sources, block[1])
			}
		}
		for _, source := range sources {
			if !isPolicy.Match(source) {
				continue
			}
			checked = append(checked, path)
			if err := schemaFault(t, schema, source); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
		return err
	}))
	testenv.Contains(t, strings.Join(checked, " "), "starter.yaml", "examples/retail/twokey.yaml", "demo/twokey.yaml", "docs/policy.md")

	for _, wrong := range []string{"rule: []", "rules: [{name: a, decision: permit}]", "review: {expires: 24}", "tools: {a: {http: {method: GET}}}"} {
		if schemaFault(t, schema, []byte("version: 1\n"+wrong)) == nil {
			t.Errorf("the schema takes %q", wrong)
		}
	}
}
