package rest

import (
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"
	"github.com/goccy/go-yaml"

	"github.com/twokey/twokey/api"
)

var openAPIJSON = sync.OnceValues(func() ([]byte, error) { return yaml.YAMLToJSON([]byte(api.OpenAPI)) })

// serveOpenAPI answers at both of its addresses, since not every generator follows a redirect.
func (s *Server) serveOpenAPI(c *gin.Context) {
	document, err := openAPIJSON()
	if err != nil {
		s.Fail(c, err)
		return
	}
	c.Data(http.StatusOK, "application/json", document)
}
