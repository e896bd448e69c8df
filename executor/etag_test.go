package executor_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twokey/twokey/executor"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
)

const nginxConfig = `daemon off; master_process off; pid nginx.pid; error_log stderr notice;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	gzip on; gzip_types application/json; gzip_min_length 1;
	server { listen %s; location / { proxy_pass %s; } }
}`

// behindNginx returns the URL of a real nginx that compresses a server's answers.
func behindNginx(t *testing.T, url string) string {
	program, err := exec.LookPath("nginx")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/nginx") // Debian keeps it off a user's PATH.
	}
	if err != nil {
		testenv.Missing(t, "nginx")
	}
	address, err := throwaway.FreeAddress(t.Context())
	testenv.Must(t, err)
	folder := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(folder, "nginx.conf"), fmt.Appendf(nil, nginxConfig, address, url), 0o600))
	command := exec.CommandContext(context.WithoutCancel(t.Context()), program, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
	// It names its version once it listens.
	nginx, err := throwaway.Start(t.Context(), command, func(p *throwaway.Process) bool { return strings.Contains(p.Output(), "nginx/") })
	testenv.Must(t, err)
	t.Cleanup(nginx.Kill)
	return "http://" + address
}

func TestConditionalWriteRunsBehindAProxyThatCompresses(t *testing.T) {
	t.Parallel()
	url := behindNginx(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("ETag", `"r7"`)
		if r.Method == http.MethodPost && r.Header.Get("If-Match") != `"r7"` {
			w.WriteHeader(http.StatusPreconditionFailed)
		}
		fmt.Fprint(w, `{"total":120}`)
	}).URL)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	testenv.Must(t, err)
	usual, err := http.DefaultClient.Do(request)
	testenv.Must(t, err)
	defer usual.Body.Close()
	testenv.Equal(t, usual.Header.Get("ETag"), `W/"r7"`)

	e, call := newExecutor(t, nil), post(url)
	document, err := e.Read(t.Context(), get(url))
	testenv.Must(t, err)
	call.IfMatch = document.ETag
	testenv.Equal(t, e.Run(t.Context(), call, "key").Outcome, executor.Succeeded)
	call.IfMatch = `"r6"`
	testenv.Equal(t, e.Run(t.Context(), call, "key").Outcome, executor.TargetChanged)
}

// A FHIR server's own ETags are weak, and it wants them back so. An object store sends gzip to whoever asks.
func TestTargetThatIsAlwaysCompressedIsReadAndKeepsItsETag(t *testing.T) {
	t.Parallel()
	s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("ETag", `W/"7"`)
		packer := gzip.NewWriter(w)
		fmt.Fprint(packer, `{"total":120}`)
		if err := packer.Close(); err != nil {
			t.Error(err)
		}
	})
	document, err := newExecutor(t, nil).Read(t.Context(), get(s.URL))
	testenv.Must(t, err)
	testenv.Equal(t, []string{string(document.Body), document.ETag}, []string{`{"total":120}`, `W/"7"`})
}
