package policy_test

import (
	"context"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/policy"
	"github.com/twokey/twokey/policy/calls"
)

const filesPolicy = "version: 1\nprofiles: {support: {tools: ['*']}}\nfiles:\n"

// inspector passes every built-in call, and counts those that get as far as the world.
type inspector struct {
	shop
	file  calls.FileState
	calls int
}

func (i *inspector) Inspect(context.Context, calls.Call) (calls.Document, error) {
	i.calls++
	return calls.Document{Body: canon.Marshal(i.file), ETag: "v1"}, nil
}

// assess takes the arguments as names and values in turn.
func (i *inspector) assess(t *testing.T, p *policy.Policy, tool string, pairs ...string) (*policy.Assessment, error) {
	t.Helper()
	arguments := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		arguments[pair[0]] = pair[1]
	}
	return p.Assess(t.Context(), propose(t, tool, string(canon.Marshal(arguments))), i)
}

func TestFileToolsExistOnlyWithTheirSection(t *testing.T) {
	t.Parallel()
	for section, want := range map[string]int{"": 0, "files:": 4, "files: {}": 4} {
		testenv.Equal(t, len(load(t, strings.TrimSuffix(filesPolicy, "files:\n")+section).Tools("support", api.Narrowing{})), want)
	}
}

func TestFileCallIsPlannedWithItsCleanPath(t *testing.T) {
	t.Parallel()
	p := load(t, filesPolicy+rules(`{name: docs, when: 'args.path == "/work/docs/a"', decision: deny}`))
	for _, c := range []struct {
		tool      string
		arguments []string
		exists    bool
		summary   string
		decision  policy.Decision
	}{
		{"read_file", []string{"path", "./a"}, true, "Read /work/a", policy.Allow},
		{"read_file", []string{"path", "x/../docs//a"}, true, "Read /work/docs/a", policy.Deny},
		{"list_directory", nil, true, "List /work", policy.Allow},
		{"write_file", []string{"path", "a", "content", ""}, false, "Create /work/a", policy.Ask},
		{"write_file", []string{"path", "/work/a", "content", "x"}, true, "Modify /work/a", policy.Ask},
		{"delete_file", []string{"path", ".env.example"}, true, "Delete /work/.env.example", policy.Ask},
	} {
		assessment, err := (&inspector{file: calls.FileState{Exists: c.exists}}).assess(t, p, c.tool, c.arguments...)
		testenv.Must(t, err)
		facts := assessment.Facts
		testenv.Equal(t, facts.Summary, c.summary)
		testenv.Equal(t, decide(t, assessment, policy.Usage{}).Decision, c.decision)
		testenv.Equal(t, facts.Irreversible, c.tool == "delete_file")
		testenv.Equal(t, facts.Call.Idempotent, c.tool == "write_file")
		testenv.Equal(t, facts.Call.IfMatch == "v1", c.decision == policy.Ask)
	}
}

var refusedPaths = map[string]string{
	"~/.ssh/id_rsa":                "no home folder",
	"/etc/passwd":                  "outside the workspace",
	"/work/notes/../../etc/passwd": "outside the workspace",
	"..":                           "outside the workspace",
	"/workspace-evil":              "outside the workspace",
	"../workspace-evil/a":          "outside the workspace",
	"a\x00b":                       "control character",
	"a\nb":                         "control character",
	"a\u202etxt.sh":                "control character",
	".env":                         "denies",
	"app/.EnvRC":                   "denies",
	".env/a":                       "denies",
	strings.Repeat("a", 256):       "longer than 255",
	strings.Repeat("a/", 600):      "longer than 1024",
}

func TestRefusedPathGoesNoFurther(t *testing.T) {
	t.Parallel()
	p, world := load(t, filesPolicy), &inspector{}
	for written, reason := range refusedPaths {
		for tool, more := range map[string][]string{"read_file": nil, "list_directory": nil, "delete_file": nil, "write_file": {"content", "x"}} {
			_, err := world.assess(t, p, tool, append(more, "path", written)...)
			refused(t, err, api.CodePolicyViolation, reason)
		}
	}
	testenv.Equal(t, world.calls, 0)
}

func TestWriteIsHeldToTheSectionAndTheSchema(t *testing.T) {
	t.Parallel()
	p, world := load(t, filesPolicy+"  deny_names: ['*.PEM', sécrets]\n  max_size: 4\n"), &inspector{}
	for _, c := range []struct {
		arguments []string
		code      api.Code
		reason    string
	}{
		{[]string{"path", "key.pem", "content", ""}, api.CodePolicyViolation, "denies"},
		{[]string{"path", "se\u0301cretſ/a", "content", ""}, api.CodePolicyViolation, "denies"},
		{[]string{"path", "a", "content", "12345"}, api.CodePolicyViolation, "the limit is 4"},
		{[]string{"path", "a", "content", "\x00"}, api.CodeInvalidArguments, "NUL"},
		{[]string{"path", "a/", "content", ""}, api.CodeInvalidArguments, "names a folder"},
		{[]string{"path", "", "content", ""}, api.CodeInvalidArguments, "path"},
		{[]string{"path", "a"}, api.CodeInvalidArguments, "content"},
		{[]string{"path", "a", "content", "", "mode", "777"}, api.CodeInvalidArguments, "mode"},
	} {
		_, err := world.assess(t, p, "write_file", c.arguments...)
		refused(t, err, c.code, c.reason)
	}
	testenv.Equal(t, world.calls, 0)
	_, err := world.assess(t, p, "write_file", "path", ".env", "content", "1234")
	testenv.Must(t, err)
}

func TestBadFilesSectionIsAProblemOnItsLine(t *testing.T) {
	t.Parallel()
	for line, cause := range map[string]string{
		"deny_names: [a/b]": "without /", "deny_names: ['[']": "not valid", "deny_names:": "write []", "deny_names: .env": "must be a list",
		"deny_names: ['!']": "not valid", "deny_names: [$default]": "$defaults",
		"max_size: 2MiB": "at most 1MiB", "deny_name: []": `did you mean "deny_names"?`,
	} {
		faultAt(t, filesPolicy+"  "+line+"\n", 4, cause)
	}
}

func staysInTheWorkspace(t interface{ Fatalf(string, ...any) }, written string) {
	workspace := calls.Workspace{DenyNames: []string{".env"}}
	clean, err := workspace.Resolve(written)
	if err != nil {
		return
	}
	names := strings.Split(strings.ToLower(clean), "/")
	if again, err := workspace.Resolve(clean); err != nil || again != clean || clean != path.Clean(clean) ||
		names[0] != "" || names[1] != "work" || slices.Contains(names, "..") || slices.Contains(names, ".env") {
		t.Fatalf("%q became %q, and then %q, %v", written, clean, again, err)
	}
}

func TestAnyResolvedPathStaysInTheWorkspace(t *testing.T) {
	t.Parallel()
	names := rapid.SliceOfN(rapid.SampledFrom([]string{"", ".", "..", "work", "workspace", "a", ".env", ".ENV", "~"}), 1, 7)
	rapid.Check(t, func(t *rapid.T) { staysInTheWorkspace(t, strings.Join(names.Draw(t, "names"), "/")) })
}

func FuzzResolve(f *testing.F) {
	f.Add("/work/a/./b")
	for written := range refusedPaths {
		f.Add(written)
	}
	f.Fuzz(func(t *testing.T, written string) { staysInTheWorkspace(t, written) })
}

func TestTheUsualSecretFilesAreDeniedAndTheirSamplesAreNot(t *testing.T) {
	t.Parallel()
	p, world := load(t, filesPolicy), &inspector{}
	for path := range strings.FieldsSeq(`.env.local app/.ENV.Production .env.example.bak .env~ prod.env .dev.vars .ssh/config
		deploy/id_ed25519 tls/server.key key.pem store.p12 .aws/credentials .kube/config .netrc .npmrc .pgpass .git-credentials
		credentials.json service-account-7.json config/secrets.yml terraform.tfstate.backup prod.tfvars
		.docker/config.json .s3cfg _netrc terraform.tfvars.json server.key.bak server.pem~ secrets.json.old #.env#`) {
		_, err := world.assess(t, p, "read_file", "path", path)
		refused(t, err, api.CodePolicyViolation, "denies")
	}
	testenv.Equal(t, world.calls, 0)
	for path := range strings.FieldsSeq(`.env.example .env.Sample .env.local.template .env.dist example.env id_rsa.pub
		certifi/cacert.pem environment.go env.d.ts keys.go secrets.go .gitignore notes.txt.bak cacert.pem.bak`) {
		_, err := world.assess(t, p, "read_file", "path", path)
		testenv.Must(t, err)
	}
}

func TestTheLastPatternThatMatchesANameDecides(t *testing.T) {
	t.Parallel()
	p := load(t, filesPolicy+`  deny_names: [$defaults, .git, "!test.*", test.key, '\!x']`)
	for path, denied := range map[string]bool{
		".env.local": true, ".git/config": true, "test.key": true, "!x": true, "test.pem": false, ".env.example": false,
	} {
		if _, err := new(inspector).assess(t, p, "read_file", "path", path); (err != nil) != denied {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestAWorkspaceHasTheRoomThatTheSectionGivesIt(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]int64{"": 1 << 30, "  workspace_size: 20GiB": 20 << 30} {
		assessment, err := new(inspector).assess(t, load(t, filesPolicy+line), "write_file", "path", "a", "content", "")
		testenv.Must(t, err)
		testenv.Equal(t, assessment.Facts.Call.File.Workspace.Capacity(), want)
	}
}
