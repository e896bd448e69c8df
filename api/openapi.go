package api

import _ "embed"

// OpenAPI is the API's description, in YAML. It is kept by hand, and tests hold it against the routes, this package and real replies.
//
//go:embed openapi.yaml
var OpenAPI string
