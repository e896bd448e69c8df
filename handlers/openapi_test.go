package handlers

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/models/dbtest"
)

func TestTheServedDocumentIsValidAndHasExactlyTheRoutes(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	served := s.stranger().get("/openapi.json").is(http.StatusOK).body
	testenv.Equal(t, s.stranger().get("/v1/openapi.json").is(http.StatusOK).body, served)
	document, err := openapi3.NewLoader().LoadFromData([]byte(served))
	testenv.Must(t, err)
	testenv.Must(t, document.Validate(t.Context()))
	testenv.Equal(t, document.OpenAPI, "3.1.0")

	var routes []string
	parameter := regexp.MustCompile(`:(\w+)`)
	for _, route := range s.engine.Routes() {
		if inContract(route.Path) {
			routes = append(routes, route.Method+" "+parameter.ReplaceAllString(route.Path, "{$1}"))
		}
	}
	testenv.Equal(t, slices.Sorted(maps.Keys(theContract(t).routes)), slices.Sorted(slices.Values(routes)))
}

// constantsOfAPI reads the values of package api's typed strings from its source, by type.
func constantsOfAPI(t *testing.T) map[string][]string {
	files, err := filepath.Glob("../api/*.go")
	testenv.Must(t, err)
	constants := map[string][]string{}
	for _, name := range files {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		testenv.Must(t, err)
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && spec.Type != nil && len(spec.Values) == 1 {
				kind := fmt.Sprint(spec.Type)
				constants[kind] = append(constants[kind], strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`))
			}
		}
	}
	return constants
}

func enumOf(schema *openapi3.Schema) (values []string) {
	for _, value := range schema.Enum {
		values = append(values, fmt.Sprint(value))
	}
	for _, choice := range schema.AnyOf {
		values = append(values, enumOf(choice.Value)...)
	}
	return values
}

func TestTheDocumentsEnumsAreThoseOfPackageAPI(t *testing.T) {
	t.Parallel()
	constants := constantsOfAPI(t)
	constants["Code"] = append(constants["Code"], constants["Status"]...)
	documented := map[string][]string{}
	for name, schema := range theContract(t).Components.Schemas {
		if values := enumOf(schema.Value); values != nil {
			documented[name] = slices.Sorted(slices.Values(values))
		}
	}
	for _, values := range constants {
		slices.Sort(values)
	}
	testenv.Equal(t, documented, constants)
}

// Replies show only the fields that some test brings about. This covers the rest.
func TestTheDocumentsObjectsHaveTheFieldsOfPackageAPI(t *testing.T) {
	t.Parallel()
	for _, value := range []any{
		api.Submission{}, api.Action{}, api.Amount{}, api.Approvals{}, api.Step{}, api.Ballot{}, api.Edit{}, api.Resolution{}, api.Result{},
		api.RunRequest{}, api.Narrowing{}, api.Budget{}, api.Usage{}, api.Stop{}, api.Run{}, api.Grant{}, api.Tool{},
		api.ScreenRequest{}, api.Screening{}, api.Finding{}, api.Event{}, api.Problem{}, api.PolicyProposal{}, api.ProposedPolicy{},
		api.NewNote{}, api.Note{},
	} {
		kind := reflect.TypeOf(value)
		var fields []string
		for _, field := range reflect.VisibleFields(kind) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				fields = append(fields, name)
			}
		}
		t.Run(kind.Name(), func(t *testing.T) {
			documented := theContract(t).Components.Schemas[kind.Name()].Value.Properties
			testenv.Equal(t, slices.Sorted(maps.Keys(documented)), slices.Sorted(slices.Values(fields)))
		})
	}
}

func TestAReplyThatDepartsFromTheDocumentIsCaught(t *testing.T) {
	t.Parallel()
	s := newSite(t, dbtest.SQLite(t), nil)
	path := "/v1/actions/" + s.proposeIn("task", "pay", `{"amount": 5}`).ID
	genuine := s.bearer(s.key).get(path).is(http.StatusOK)
	for cause, c := range map[string]struct {
		path     string
		status   int
		old, new string
	}{
		"'surprise'":              {path, 200, `"done":`, `"surprise":1,"done":`},
		"'nested'":                {path, 200, `"needed":`, `"nested":1,"needed":`},
		"'done'":                  {path, 200, `"done":false,`, ""},
		"/status":                 {path, 200, `"status":"pending"`, `"status":"parked"`},
		"/revision":               {path, 200, `"revision":1`, `"revision":"1"`},
		"status is not supported": {path, 202, "", ""},
		"no such operation":       {path + "/secret", 200, "", ""},
	} {
		reply := httptest.NewRecorder()
		maps.Copy(reply.Header(), genuine.header)
		reply.WriteHeader(c.status)
		fmt.Fprint(reply, strings.Replace(genuine.body, c.old, c.new, 1))
		err := theContract(t).check(httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), nil, reply)
		testenv.Contains(t, fmt.Sprint(err), cause)
	}
}
