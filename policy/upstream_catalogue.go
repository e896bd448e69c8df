package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
)

const maxOfferedSchema = 64 << 10

// unclassifiedEffects assumes the worst of a tool that the file says nothing of.
var unclassifiedEffects = []effect{effectMutate, effectNetwork}

// Catalogue is the tools that an upstream lists. It has no place for annotations, since they are never trusted.
type Catalogue []Offer

// Offer is one tool in an upstream's own words.
type Offer struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	// Schema is canonical JSON, and null if the upstream gave none that can be read.
	Schema jsontext.Value `json:"schema"`
}

// SchemaDigest is what an approval of the tool holds for.
func (o Offer) SchemaDigest() string { return canon.DigestBytes(o.Schema) }

// Digest identifies the catalogue.
func (c Catalogue) Digest() string { return canon.DigestBytes(canon.Marshal(c)) }

// Find returns the tool of that name.
func (c Catalogue) Find(name string) (Offer, bool) {
	if i := slices.IndexFunc(c, func(o Offer) bool { return o.Name == name }); i >= 0 {
		return c[i], true
	}
	return Offer{}, false
}

// Bind returns the same file compiled with its upstreams' tools, given by upstream. Every pattern is
// expanded afresh, so no rule or budget can miss one. What a catalogue holds can add to Mismatches, and never fails it.
func (p *Policy) Bind(catalogues map[string]Catalogue) (*Policy, error) {
	return compile(p.Source, catalogues)
}

// Supposing is for trying a call with no upstream at hand. It binds the policy
// as if the upstream that the name belongs to offered that tool, with any arguments.
func (p *Policy) Supposing(toolName string) (*Policy, error) {
	u, belongs := p.UpstreamOf(toolName)
	if !belongs || p.Listed(u) {
		return p, nil
	}
	return p.Bind(map[string]Catalogue{u.Name: {{Name: strings.TrimPrefix(toolName, u.Prefix), Schema: jsontext.Value("{}")}}})
}

// Listed reports whether the policy is bound to a catalogue of the upstream.
func (p *Policy) Listed(u Upstream) bool {
	return p.listed[u.Name] != ""
}

// Lists reports whether the policy is bound to this very catalogue of the upstream.
func (p *Policy) Lists(u Upstream, c Catalogue) bool { return p.listed[u.Name] == c.Digest() }

// BoundTo reports whether the policy is bound to just the catalogues with these digests, given by upstream.
func (p *Policy) BoundTo(digests map[string]string) bool { return maps.Equal(p.listed, digests) }

// Same reports whether two policies are one file, bound to the same catalogues.
func (p *Policy) Same(other *Policy) bool {
	return p.Version == other.Version && p.BoundTo(other.listed)
}

// addOffers comes after every other tool is known, so that an upstream can take no name from one.
func (p *Policy) addOffers(file field, catalogues map[string]Catalogue) {
	p.listed = map[string]string{}
	for _, u := range p.upstreams {
		catalogue, listed := catalogues[u.Name]
		if !listed {
			continue
		}
		p.listed[u.Name] = catalogue.Digest()
		counts := map[string]int{}
		for _, offer := range catalogue {
			counts[offer.Name]++
		}
		for _, offer := range catalogue {
			err := errors.New("the upstream lists it more than once")
			if counts[offer.Name] == 1 {
				err = p.addOffer(u, offer, file.get("tools"))
			}
			if err != nil {
				p.mismatch(file.get("upstreams").get(u.Name), "the tool %.128q is left out, since %.300s", offer.Name, err.Error())
			}
		}
		for _, t := range p.tools {
			if t.remote != nil && t.remote.upstream.Name == u.Name && counts[t.remote.name] == 0 {
				p.mismatch(file.get("tools").get(t.name), "the upstream %s has no tool named %q", u.Name, t.remote.name)
			}
		}
	}
}

func (p *Policy) addOffer(u Upstream, offer Offer, declared field) error {
	name := u.Prefix + offer.Name
	t, f := p.tool(name), declared.get(name)
	switch {
	case offer.Name == "" || !namePattern.MatchString(name):
		return fmt.Errorf("a name with its prefix must be at most 128 %s", nameHint)
	case name == api.WaitTool || (t != nil && t.remote == nil):
		return fmt.Errorf("the name %s is taken", name)
	case t == nil:
		t = &tool{name: name, effects: unclassifiedEffects, remote: &remote{upstream: u, name: offer.Name, unclassified: true}}
	}
	if !f.get("schema").present() {
		schema, properties, err := offer.compile()
		if err != nil {
			return err
		}
		t.schemaJSON, t.schema = offer.Schema, schema
		for _, argument := range slices.Concat(t.handling.Sensitive, t.handling.Editable) {
			if properties != nil && properties[argument] == nil {
				p.mismatch(f, "the upstream's schema has no property %q", argument)
			}
		}
	}
	if !f.get("description").present() {
		t.description = offer.Description
	}
	if t.remote.schemaDigest = offer.SchemaDigest(); t.remote.unclassified {
		p.tools = append(p.tools, t)
	}
	return nil
}

func (o Offer) compile() (_ *jsonschema.Schema, properties map[string]jsontext.Value, err error) {
	var top struct {
		Type       string                    `json:"type"`
		Properties map[string]jsontext.Value `json:"properties"`
	}
	switch {
	case len(o.Schema) > maxOfferedSchema:
		return nil, nil, fmt.Errorf("its schema is larger than %d KiB", maxOfferedSchema>>10)
	case o.Schema.Kind() != jsontext.KindBeginObject || json.Unmarshal(o.Schema, &top) != nil || (top.Type != "" && top.Type != "object"):
		return nil, nil, errors.New("its schema does not describe an object")
	}
	schema, err := compileSchema(o.Schema)
	if err != nil {
		return nil, nil, fmt.Errorf("its schema cannot be used: %s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return schema, top.Properties, nil
}

// awaits reports whether a pattern that matches nothing yet may match an upstream's tool.
func (p *Policy) awaits(pattern string, f field) bool {
	candidates := slices.DeleteFunc(p.Upstreams(), func(u Upstream) bool { return !u.mayMatch(pattern) })
	if len(candidates) > 0 && !slices.ContainsFunc(candidates, func(u Upstream) bool { return !p.Listed(u) }) {
		p.mismatch(f, "no tool matches %q%s", pattern, suggest(pattern, p.ToolNames()))
	}
	return len(candidates) > 0
}

func (p *Policy) mismatch(f field, format string, args ...any) {
	p.Mismatches = append(p.Mismatches, f.problem(format, args...))
}
