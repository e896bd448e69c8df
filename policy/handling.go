package policy

import "slices"

// Handling is how a tool's actions are shown to people, and what they may change. It decides nothing.
type Handling struct {
	// Editable names the arguments that a reviewer may change, and Sensitive those that only the card shows.
	Editable, Sensitive []string
	// RejectReasons are offered to a reviewer who rejects.
	RejectReasons []string
}

// Fact is a labelled value that the card shows first.
type Fact struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

type label struct {
	text  string
	value *template
}

// Handling returns a tool's. For a tool that does not exist, it treats every
// tool's sensitive arguments as such, so that a misspelt name exposes nothing.
func (p *Policy) Handling(toolName string) Handling {
	if t := p.tool(toolName); t != nil {
		return t.handling
	}
	var unknown Handling
	for _, t := range p.tools {
		unknown.Sensitive = append(unknown.Sensitive, t.handling.Sensitive...)
	}
	return unknown
}

func (t *tool) loadHandling(f field) {
	t.handling = Handling{Editable: argumentNames(f, "editable"), Sensitive: argumentNames(f, "sensitive")}
	for _, item := range f.get("reject_reasons").items() {
		t.handling.RejectReasons = append(t.handling.RejectReasons, item.text())
	}
	if t.editorAlone = f.get("editor_may_approve_alone").flag(false); t.editorAlone && len(t.handling.Editable) == 0 {
		f.get("editor_may_approve_alone").fail("applies only to a tool with editable arguments")
	}
	for _, item := range f.get("facts").items() {
		item.only("label", "value")
		t.labels = append(t.labels, label{
			text:  item.get("label").required().text(),
			value: item.get("value").required().template(templateOptions{}),
		})
	}
}

// argumentNames refuses a name that the schema's properties lack, since a misspelt `sensitive` would mask nothing.
func argumentNames(tool field, key string) []string {
	var declared, names []string
	if properties := tool.get("schema").get("properties"); properties.present() {
		for _, entry := range properties.node.Entries {
			declared = append(declared, entry.Key)
		}
	}
	for _, item := range tool.get(key).items() {
		if declared != nil && !slices.Contains(declared, item.text()) {
			item.fail("the schema has no property %q%s", item.text(), suggest(item.text(), declared))
		}
		names = append(names, item.text())
	}
	return names
}

func (s *scope) labelled() ([]Fact, error) {
	var facts []Fact
	for _, l := range s.tool.labels {
		value, err := s.prose(l.value, "")
		if err != nil {
			return nil, err
		}
		facts = append(facts, Fact{Label: l.text, Value: value})
	}
	return facts, nil
}
