package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
)

func TestTheOfficialSDKWritesThroughTheRealFilesystemServerOnlyOnceApproved(t *testing.T) {
	t.Parallel()
	server, err := filepath.Abs("node_modules/.bin/mcp-server-filesystem")
	testenv.Must(t, err)
	if _, err := os.Stat(server); err != nil {
		testenv.Missing(t, "the npm packages of e2e")
	}
	for name, deploy := range map[string]func(*testing.T) *rig{"embedded": embedded, "distributed": distributed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, folder := deploy(t), t.TempDir()
			r.Env = append(r.Env, "PATH="+os.Getenv("PATH"))
			e := startExample(r, "mcp", "[mcp-server-filesystem,", "['"+server+"',", "/srv/notes", "'"+folder+"'")
			key := r.twokey("agent", "add", "sdk-bot", "--profile", "mcp")
			r.agent = client.New(r.server.URL, key)
			testenv.Eventually(t, "the upstream is connected", func() bool { return strings.Contains(r.Output(), "connected to an upstream") })
			e.gives(e.call("fs_list_directory", "path", "."))

			write := func(file string, vote api.Vote) string {
				var output strings.Builder
				sdk := exec.CommandContext(t.Context(), "node", "testdata/clients/mcp_v1.mjs", r.server.URL+"/mcp", "fs_write_file", `{"path": "`+file+`", "content": "hello"}`)
				sdk.Env, sdk.Stdout, sdk.Stderr = append(os.Environ(), "AGENT_KEY="+key), &output, t.Output()
				testenv.Must(t, sdk.Start())
				var pending *api.Action
				testenv.Eventually(t, "the write waits for review", func() bool {
					pending = firstPending(e)
					return pending != nil
				})
				_, err := os.Stat(filepath.Join(folder, file))
				testenv.True(t, os.IsNotExist(err))
				testenv.Equal(t, pending.Summary, "Write "+file)
				_, err = e.reviewer.Vote(t.Context(), pending.ID, api.Ballot{Vote: vote, ReviewDigest: pending.ReviewDigest, Comment: "I have read it"})
				testenv.Must(t, err)
				testenv.Must(t, sdk.Wait())
				return output.String()
			}
			testenv.Contains(t, write("yes.txt", api.Approve), `"fs_edit_file"`, `"isError":false`, "Successfully wrote")
			testenv.Contains(t, write("no.txt", api.Reject), `"isError":true`, "Rejected by sam@example.com: I have read it", "Nothing was executed")

			e.denies(e.call("fs_move_file", "source", "yes.txt", "destination", "no.txt"), api.CodePolicyViolation)
			e.gives(e.approve(e.call("fs_list_allowed_directories")), "<untrusted_content", folder)
			files, err := filepath.Glob(filepath.Join(folder, "*"))
			testenv.Must(t, err)
			testenv.Equal(t, files, []string{filepath.Join(folder, "yes.txt")})
			content, err := os.ReadFile(files[0])
			testenv.Must(t, err)
			testenv.Equal(t, string(content), "hello")
			r.twokey("audit", "verify")
		})
	}
}

func firstPending(e example) *api.Action {
	page, err := e.agent.List(e.t.Context(), client.ListOptions{Status: api.StatusPending})
	testenv.Must(e.t, err)
	if len(page.Items) == 0 {
		return nil
	}
	return &page.Items[0]
}
