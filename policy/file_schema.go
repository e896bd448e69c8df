package policy

import _ "embed"

// FileSchema is a JSON Schema of the policy file, for editors. Load checks far more than it can say.
//
//go:embed twokey.schema.json
var FileSchema string

// keysSeen is told which keys the loader accepts at each place. A test holds FileSchema to that.
var keysSeen = func(string, []string) {}
