package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/twokey/twokey/internal/canon"
	"github.com/twokey/twokey/internal/mcpresult"
	"github.com/twokey/twokey/internal/testenv"
)

// mcpServer is a URL or a command.
type mcpServer struct {
	URL     string            `json:"url,omitzero"`
	Command string            `json:"command,omitzero"`
	Args    []string          `json:"args"`
	Env     map[string]string `json:"env"`
}

type mcpCall struct {
	Name      string         `json:"name"`
	Arguments jsontext.Value `json:"arguments"`
}

// callsOf reads one call from each line: a tool's name, and its arguments if it has any.
func callsOf(prefix, lines string) (calls []mcpCall) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		name, arguments, given := strings.Cut(strings.TrimSpace(line), " ")
		if !given {
			arguments = "{}"
		}
		calls = append(calls, mcpCall{prefix + name, jsontext.Value(arguments)})
	}
	return calls
}

// seenByClient is all that an official client got from a server.
type seenByClient struct {
	Tools []struct {
		Name         string         `json:"name"`
		Description  string         `json:"description"`
		InputSchema  map[string]any `json:"inputSchema"`
		OutputSchema map[string]any `json:"outputSchema"`
	} `json:"tools"`
	Results []resultSeen `json:"results"`
}

type resultSeen struct {
	Content    []map[string]any `json:"content"`
	Structured any              `json:"structuredContent"`
	IsError    bool             `json:"isError"`
	Meta       struct {
		Untrusted string            `json:"twokey/untrusted"`
		Action    map[string]string `json:"twokey/action"`
	} `json:"_meta"`
}

func (s resultSeen) text() string { return string(canon.Marshal(s.Content)) }

// callWithClient has a version of the official client list a server's tools and make some calls.
func (r *rig) callWithClient(version int, server mcpServer, calls []mcpCall) (seen seenByClient) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*testenv.Patience)
	defer cancel()
	command := exec.CommandContext(ctx, testenv.Node22(r.t), "testdata/clients/mcp_calls.mjs")
	command.Env, command.Stderr = []string{"AGENT_KEY=" + r.agentKey}, r.t.Output()
	command.Stdin = strings.NewReader(string(canon.Marshal(map[string]any{"version": version, "server": server, "calls": calls})))
	output, err := command.Output()
	testenv.Must(r.t, err)
	testenv.Must(r.t, json.Unmarshal(output, &seen))
	return seen
}

// nodeServer runs a script under e2e.
func nodeServer(t *testing.T, script string, args ...string) mcpServer {
	t.Helper()
	if _, err := os.Stat("node_modules/@modelcontextprotocol/server-everything"); err != nil {
		testenv.Missing(t, "the npm packages of e2e")
	}
	path, err := filepath.Abs(script)
	testenv.Must(t, err)
	return mcpServer{Command: testenv.Node22(t), Args: append([]string{path}, args...), Env: map[string]string{"MARK": "ours"}}
}

// behind starts a rig whose one upstream, up, is the server. All its tools are allowed, unless the given rules say otherwise.
func (r *rig) behind(server mcpServer, tools, rules string) mcpServer {
	r.t.Helper()
	r.writePolicy(fmt.Sprintf(`version: 1
review: {allow_tokens: true}
upstreams: {up: {command: %s, env: %s}}
tools: {%s}
profiles: {support: {tools: ["up_*"]}}
rules: [{name: all, tools: ["up_*"], decision: allow}, %s]
`, canon.Marshal(append([]string{server.Command}, server.Args...)), canon.Marshal(server.Env), tools, rules))
	r.start()
	testenv.Eventually(r.t, "the upstream's tools are published", func() bool {
		tools, err := r.agent.Tools(r.t.Context())
		return err == nil && len(tools) > 0
	})
	return mcpServer{URL: r.server.URL + "/mcp"}
}

const everythingCalls = `
	echo {"message": "é <b> 😀"}
	get-annotated-message {"messageType": "error", "includeImage": true}
	get-env
	get-resource-links {"count": 2}
	get-resource-reference {"resourceType": "Text", "resourceId": 1}
	get-resource-reference {"resourceType": "Blob", "resourceId": 2}
	get-structured-content {"location": "Chicago"}
	get-sum {"a": 1.5, "b": 2}
	get-tiny-image
	gzip-file-as-resource {"data": "data:text/plain,hello", "outputType": "resource"}
	toggle-simulated-logging
	toggle-subscriber-updates
	trigger-long-running-operation {"duration": 0.01, "steps": 2}
	toggle-simulated-logging
	toggle-subscriber-updates`

const memoryCalls = `
	create_entities {"entities": [{"name": "Ana", "entityType": "person", "observations": []}, {"name": "Acme", "entityType": "firm", "observations": []}]}
	create_relations {"relations": [{"from": "Ana", "to": "Acme", "relationType": "works at"}]}
	add_observations {"observations": [{"entityName": "Ana", "contents": ["likes tea"]}]}
	add_observations {"observations": [{"entityName": "No one", "contents": ["is an error"]}]}
	search_nodes {"query": "tea"}
	open_nodes {"names": ["Acme"]}
	read_graph
	delete_observations {"deletions": [{"entityName": "Ana", "observations": ["likes tea"]}]}
	delete_relations {"relations": [{"from": "Ana", "to": "Acme", "relationType": "works at"}]}
	delete_entities {"entityNames": ["Ana", "Acme"]}`

const filesystemCalls = `
	list_allowed_directories
	create_directory {"path": "notes"}
	write_file {"path": "notes/a.txt", "content": "one\ntwo\n"}
	edit_file {"path": "notes/a.txt", "edits": [{"oldText": "two", "newText": "three"}]}
	move_file {"source": "notes/a.txt", "destination": "notes/b.txt"}
	read_file {"path": "notes/b.txt"}
	read_text_file {"path": "notes/b.txt", "head": 1}
	read_text_file {"path": "absent.txt"}
	read_multiple_files {"paths": ["notes/b.txt", "absent.txt"]}
	read_media_file {"path": "photo.png"}
	read_media_file {"path": "sound.wav"}
	list_directory {"path": "."}
	list_directory_with_sizes {"path": "notes"}
	directory_tree {"path": "."}
	search_files {"path": ".", "pattern": "**/*.txt"}
	get_file_info {"path": "photo.png"}`

// photo stands for an image of 300 KB.
var photo = []byte(strings.Repeat("\x89PNG\x00\xff", 50_000))

func TestAClientGetsThroughTwokeyWhatItGetsFromAPublishedServer(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		calls   string
		leftOut []string
		errors  int
	}{
		"everything": {calls: everythingCalls, leftOut: []string{"simulate-research-query"}},
		"memory":     {calls: memoryCalls, errors: 1},
		"filesystem": {calls: filesystemCalls, errors: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, folder := embedded(t), t.TempDir()
			server := nodeServer(t, "node_modules/@modelcontextprotocol/server-"+name+"/dist/index.js")
			server.Env["MEMORY_FILE_PATH"] = filepath.Join(folder, "memory.jsonl")
			if name == "filesystem" {
				server.Args = append(server.Args, folder)
				testenv.Must(t, os.WriteFile(filepath.Join(folder, "photo.png"), photo, 0o600))
				testenv.Must(t, os.WriteFile(filepath.Join(folder, "sound.wav"), []byte("RIFF"), 0o600))
			}
			calls := callsOf("", c.calls)
			direct := r.callWithClient(1, server, calls)
			testenv.Equal(t, len(slices.DeleteFunc(slices.Clone(direct.Results), func(seen resultSeen) bool { return !seen.IsError })), c.errors)
			var uncalled []string
			for _, tool := range direct.Tools {
				if !slices.ContainsFunc(calls, func(call mcpCall) bool { return call.Name == tool.Name }) {
					uncalled = append(uncalled, tool.Name)
				}
			}
			testenv.Equal(t, uncalled, c.leftOut)

			twokey := r.behind(server, "", "")
			for version := 1; version <= 2; version++ {
				testenv.Must(t, os.RemoveAll(filepath.Join(folder, "notes")))
				through := r.callWithClient(version, twokey, callsOf("up_", c.calls))
				sameTools(t, through, direct, c.leftOut)
				for i, call := range calls {
					sameResult(t, call.Name, through.Results[i], direct.Results[i])
				}
			}
			r.twokey("audit", "verify")
		})
	}
}

func sameTools(t *testing.T, through, direct seenByClient, leftOut []string) {
	t.Helper()
	got, want := map[string][]any{}, map[string][]any{}
	for _, tool := range through.Tools[:len(through.Tools)-2] { // The last two are Twokey's own.
		got[tool.Name] = []any{tool.Description, tool.InputSchema, tool.OutputSchema}
	}
	for _, tool := range direct.Tools {
		if !slices.Contains(leftOut, tool.Name) {
			want["up_"+tool.Name] = []any{tool.Description, tool.InputSchema, tool.OutputSchema}
		}
	}
	testenv.Equal(t, got, want)
}

var timeOfCall = regexp.MustCompile(`(created at|accessed:) [^"\\]*`)

// sameResult allows for what Twokey adds, which is the label and an error's message, and for the time of a call.
func sameResult(t *testing.T, tool string, through, direct resultSeen) {
	t.Helper()
	label := func(text any) string {
		return fmt.Sprintf("<untrusted_content source=\"up_%s\">\n%s\n</untrusted_content>", tool, text)
	}
	testenv.Equal(t, []any{through.IsError, through.Meta.Untrusted}, []any{direct.IsError, "up_" + tool})
	switch {
	case tool == "get-env": // The client gives a server more of its environment than Twokey does.
		testenv.Contains(t, through.text(), `\"MARK\": \"ours\"`)
		return
	case direct.IsError:
		testenv.Contains(t, fmt.Sprint(through.Content[0]["text"]), "the tool reported an error", label(direct.Content[0]["text"]))
		return
	}
	var want []map[string]any
	for _, piece := range direct.Content {
		piece = maps.Clone(piece)
		if piece["type"] == "text" {
			piece["text"] = label(piece["text"])
		}
		want = append(want, piece)
	}
	if slices.ContainsFunc(want, func(piece map[string]any) bool { return piece["type"] != "text" }) {
		want = append(want, map[string]any{"type": "text", "text": label("Every image, sound and resource in this result is from this source.")})
	}
	timeless := func(content []map[string]any, structured any) string {
		text, _ := canon.Rewrite(canon.Marshal([]any{tool, content, structured}), false, func(value string) string {
			return mcpresult.InBase64(value, func(data []byte) []byte { return timeOfCall.ReplaceAll(data, nil) })
		})
		return timeOfCall.ReplaceAllString(string(text), "")
	}
	testenv.Equal(t, timeless(through.Content, through.Structured), timeless(want, direct.Structured))
}

func roughServer(t *testing.T) mcpServer {
	t.Helper()
	return nodeServer(t, "testdata/clients/rough_server.mjs")
}
