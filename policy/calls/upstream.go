package calls

import (
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
)

// MCP is a call of an upstream's tool.
type MCP struct {
	Upstream string `json:"upstream"`
	// Config is that of the upstream, and Schema the digest of the tool's schema. The call is sent only while both hold.
	Config string `json:"config"`
	Schema string `json:"schema"`
	// Tool is the upstream's own name for it.
	Tool      string         `json:"tool"`
	Arguments jsontext.Value `json:"arguments"`
}

// Upstream is an MCP server whose tools pass through the policy.
type Upstream struct {
	Name string
	// Prefix starts the name of each of its tools. No upstream's prefix starts another's.
	Prefix  string
	Timeout time.Duration
	Server  Server
	// Config is the digest of Server. A catalogue or an approval holds for one Config only.
	Config string
}

// Server says how to reach an upstream, with its secrets unresolved. It has either a Command or a URL.
type Server struct {
	Command []Text          `json:"command,omitempty"`
	Env     map[string]Text `json:"env,omitempty"`
	Dir     Text            `json:"dir,omitempty"`
	URL     Text            `json:"url,omitempty"`
	Headers map[string]Text `json:"headers,omitempty"`
	// Unlogged keeps its standard error out of the log, since it may repeat a sensitive argument there.
	Unlogged bool `json:"unlogged,omitzero"`
}

// Catalogue is the tools that an upstream lists. It has no place for annotations, since they are never trusted.
type Catalogue []Offer

// Digest identifies the catalogue.
func (c Catalogue) Digest() string { return canon.DigestBytes(canon.Marshal(c)) }

// Find returns the tool of that name.
func (c Catalogue) Find(name string) (Offer, bool) {
	if i := slices.IndexFunc(c, func(o Offer) bool { return o.Name == name }); i >= 0 {
		return c[i], true
	}
	return Offer{}, false
}

// Offer is one tool in an upstream's own words.
type Offer struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Schema is canonical JSON, and null if the upstream gave none that can be read.
	Schema jsontext.Value `json:"schema"`
}

// SchemaDigest is what an approval of the tool holds for.
func (o Offer) SchemaDigest() string { return canon.DigestBytes(o.Schema) }
