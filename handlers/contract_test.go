package handlers

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/goccy/go-yaml"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/testenv"
)

// contract is the served OpenAPI document, with every object closed to fields that it does not list.
// The served one leaves replies open, so that a generated client survives a new field.
type contract struct {
	*openapi3.T
	// routes is keyed by patterns such as "GET /v1/actions/{id}", which mux finds for a request.
	routes map[string]*routers.Route
	mux    *http.ServeMux
}

var loadContract = sync.OnceValues(func() (*contract, error) {
	served, err := yaml.YAMLToJSON([]byte(api.OpenAPI))
	if err != nil {
		return nil, err
	}
	document, err := openapi3.NewLoader().LoadFromData(served)
	if err != nil {
		return nil, err
	}
	c := &contract{T: document, routes: map[string]*routers.Route{}, mux: http.NewServeMux()}
	for path, item := range c.Paths.Map() {
		for method, operation := range item.Operations() {
			c.routes[method+" "+path] = &routers.Route{Spec: document, Path: path, PathItem: item, Method: method, Operation: operation}
			c.mux.Handle(method+" "+path, http.NotFoundHandler())
		}
	}
	for _, schema := range c.Components.Schemas {
		closeObjects(schema)
	}
	return c, nil
})

func closeObjects(ref *openapi3.SchemaRef) {
	if ref == nil || ref.Ref != "" {
		return
	}
	schema := ref.Value
	if len(schema.Properties) > 0 && schema.AdditionalProperties.Has == nil {
		schema.AdditionalProperties.Has = new(false)
	}
	closeObjects(schema.Items)
	for _, property := range schema.Properties {
		closeObjects(property)
	}
}

func theContract(t testing.TB) *contract {
	t.Helper()
	c, err := loadContract()
	testenv.Must(t, err)
	return c
}

// inContract reports whether the document must describe a path.
func inContract(path string) bool {
	return strings.HasPrefix(path, "/v1/") || path == "/healthz" || path == "/readyz"
}

// check holds a reply against the document, and the request's body too if the server took it.
func (c *contract) check(request *http.Request, sent []byte, reply *httptest.ResponseRecorder) error {
	_, pattern := c.mux.Handler(request)
	route := c.routes[pattern]
	if route == nil {
		if reply.Code == http.StatusNotFound || reply.Code == http.StatusMethodNotAllowed {
			return nil
		}
		return fmt.Errorf("it has no such operation, and yet the status is %d", reply.Code)
	}
	input := &openapi3filter.RequestValidationInput{Request: request.Clone(request.Context()), Route: route}
	if body := route.Operation.RequestBody; body != nil && reply.Code < http.StatusMultipleChoices {
		input.Request.Body = io.NopCloser(bytes.NewReader(sent))
		input.Request.Header.Set("Content-Type", "application/json")
		if err := openapi3filter.ValidateRequestBody(request.Context(), input, body.Value); err != nil {
			return err
		}
	}
	return openapi3filter.ValidateResponse(request.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: reply.Code, Header: reply.Header(), Body: io.NopCloser(bytes.NewReader(reply.Body.Bytes())),
		Options: &openapi3filter.Options{IncludeResponseStatus: true},
	})
}

// ServeHTTP makes every test of the API a test of its document too.
func (s *site) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if !inContract(request.URL.Path) {
		s.Server.ServeHTTP(w, request)
		return
	}
	var sent bytes.Buffer
	request.Body = io.NopCloser(io.TeeReader(request.Body, &sent))
	reply := httptest.NewRecorder()
	s.Server.ServeHTTP(reply, request)

	c, err := loadContract()
	if err == nil {
		err = c.check(request, sent.Bytes(), reply)
	}
	if err != nil {
		s.t.Errorf("%s %s departs from api/openapi.yaml: %.2000v", request.Method, request.URL, err)
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = reply.Body.WriteTo(w)
}
