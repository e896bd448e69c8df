package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/jackc/pgx/v5"

	"github.com/twokey/twokey/api"
	"github.com/twokey/twokey/app"
	"github.com/twokey/twokey/client"
	"github.com/twokey/twokey/internal/testenv"
	"github.com/twokey/twokey/internal/throwaway"
	"github.com/twokey/twokey/policy/calls"
)

// composeService holds what every version of Compose prints alike.
type composeService struct {
	Command     []string          `yaml:"command"`
	Environment map[string]string `yaml:"environment"`
	StopGrace   string            `yaml:"stop_grace_period"`
	Healthcheck struct {
		Test []string `yaml:"test"`
	} `yaml:"healthcheck"`
}

// composeMappings is read from the file itself, since the versions of Compose print these differently.
type composeMappings struct {
	Ports   []string `yaml:"ports"`
	Volumes []string `yaml:"volumes"`
}

func servicesOf[Service composeService | composeMappings](t *testing.T, text []byte) map[string]Service {
	t.Helper()
	var file struct {
		Services map[string]Service `yaml:"services"`
	}
	testenv.Must(t, yaml.Unmarshal(text, &file))
	return file.Services
}

func composeFile(t *testing.T) []byte {
	t.Helper()
	text, err := os.ReadFile("../docker-compose.yml")
	testenv.Must(t, err)
	return text
}

// composeConfig runs `docker compose config` on a copy of the file, with a .env that has only the given variables.
func composeConfig(t *testing.T, variables ...string) ([]byte, error) {
	t.Helper()
	command := composeCommand()
	if command == nil {
		testenv.Missing(t, "Docker Compose")
	}
	cmd := exec.CommandContext(t.Context(), command[0], slices.Concat(command[1:], []string{"config"})...)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")}
	testenv.Must(t, os.WriteFile(filepath.Join(cmd.Dir, ".env"), []byte(strings.Join(variables, "\n")+"\n"), 0o600))
	testenv.Must(t, os.WriteFile(filepath.Join(cmd.Dir, "docker-compose.yml"), composeFile(t), 0o600))
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return output, err
}

var composeCommand = sync.OnceValue(func() []string {
	if exec.Command("docker", "compose", "version").Run() == nil {
		return []string{"docker", "compose"}
	}
	if _, err := exec.LookPath("docker-compose"); err == nil {
		return []string{"docker-compose"}
	}
	return nil
})

func TestComposeHasNoDefaultSecrets(t *testing.T) {
	t.Parallel()
	for given, missing := range map[string]string{"TWOKEY_SECRET": "POSTGRES_PASSWORD", "POSTGRES_PASSWORD": "TWOKEY_SECRET"} {
		_, err := composeConfig(t, given+"=given")
		testenv.Contains(t, fmt.Sprint(err), "put one in .env", missing)
	}
}

func TestComposeExposesLittleAndLetsCallsFinish(t *testing.T) {
	t.Parallel()
	config, err := composeConfig(t, "TWOKEY_SECRET=given", "POSTGRES_PASSWORD=given", "SHOP_TOKEN=for-the-worker")
	testenv.Must(t, err)
	services, mappings := servicesOf[composeService](t, config), servicesOf[composeMappings](t, composeFile(t))
	testenv.Equal(t, slices.Sorted(maps.Keys(services)), []string{"postgres", "redis", "server", "worker"})

	testenv.Equal(t, services["worker"].Environment["SHOP_TOKEN"], "for-the-worker")
	testenv.Equal(t, strings.Count(string(config), "for-the-worker"), 1)
	var published []string
	for _, service := range mappings {
		published = append(published, service.Ports...)
	}
	testenv.Equal(t, published, []string{"127.0.0.1:8080:8080"})
	testenv.Equal(t, mappings["postgres"].Volumes, []string{"database:/var/lib/postgresql/data"})
	testenv.Equal(t, mappings["worker"].Volumes, []string{"workspaces:/var/lib/twokey/twokey-data"})

	grace, err := time.ParseDuration(services["worker"].StopGrace)
	testenv.Must(t, err)
	if grace <= calls.MaxTimeout {
		t.Errorf("a worker is killed after %v, and a call may take %v", grace, calls.MaxTimeout)
	}
}

func TestComposePassesOnEverySettingButThoseOfItsOwnLayout(t *testing.T) {
	t.Parallel()
	// The manual lists these.
	fixed := []string{"config", "listen", "worker-listen", "data-dir", "database-url", "redis-url", "redis-ca", "tls-cert", "tls-key"}
	shared := []string{"base-url", "secret", "log-format", "log-level", "metrics-listen", "policy-approval", "retention"}
	variables, want := []string{"POSTGRES_PASSWORD=given"}, map[string][]string{}
	for _, flag := range new(app.Settings).Flags() {
		name := flag.Names()[0]
		variable := "TWOKEY_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		variables = append(variables, variable+"=from "+variable)
		switch {
		case slices.Contains(fixed, name):
		case slices.Contains(shared, name):
			want[variable] = []string{"server", "worker"}
		case name == "worker-slots":
			want[variable] = []string{"worker"}
		default:
			want[variable] = []string{"server"}
		}
	}
	config, err := composeConfig(t, variables...)
	testenv.Must(t, err)
	services, got := servicesOf[composeService](t, config), map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(services)) {
		for variable, value := range services[name].Environment {
			if value == "from "+variable {
				got[variable] = append(got[variable], name)
			}
		}
	}
	testenv.Equal(t, got, want)
}

// nativeCompose runs the compose file's services without an engine. Each address and mount
// of a container is replaced with one of the test's own, and the rest is taken as it is written.
type nativeCompose struct {
	t         *testing.T
	services  map[string]composeService
	translate *strings.Replacer
}

// start runs one of Twokey's services with its own environment, and none of the rig's.
func (c nativeCompose) start(name string) *throwaway.Deployment {
	c.t.Helper()
	service, container := c.services[name], &throwaway.Deployment{Bin: bin, Dir: c.t.TempDir()}
	for variable, value := range service.Environment {
		container.Env = append(container.Env, variable+"="+c.translate.Replace(value))
	}
	cmd := container.Command(c.t.Context(), service.Command[0], service.Command[1:]...)
	cmd.Cancel = nil // The cleanup stops it gracefully.
	process, err := throwaway.Start(c.t.Context(), cmd, func(p *throwaway.Process) bool {
		return strings.Contains(p.Output(), "is listening") || strings.Contains(p.Output(), "is running")
	})
	testenv.Must(c.t, err)
	c.t.Cleanup(func() {
		if err := process.Stop(); err != nil || c.t.Failed() {
			c.t.Errorf("%s ended with %v, having printed:\n%s", name, err, process.Output())
		}
	})
	return container
}

func (c nativeCompose) healthy(name string) bool {
	c.t.Helper()
	check := c.services[name].Healthcheck.Test
	testenv.Equal(c.t, check[0], "CMD")
	needProgram(c.t, check[1])
	var args []string
	for _, arg := range check[2:] {
		args = append(args, c.translate.Replace(arg))
	}
	if slices.Equal(args, check[2:]) {
		c.t.Fatalf("the health check of %s names no address that the test has set up: %q", name, check)
	}
	cmd := exec.CommandContext(c.t.Context(), check[1], args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	return cmd.Run() == nil
}

func TestTheComposeServicesRunNativelyAndPayATwoPersonRefund(t *testing.T) {
	t.Parallel()
	postgres, redis := testenv.OwnPostgres(t), testenv.Redis(t)
	database, err := url.Parse(postgres.URL)
	testenv.Must(t, err)
	databasePassword, _ := database.User.Password()
	r := embedded(t)
	config, err := composeConfig(t, append(r.Env, "TWOKEY_SECRET="+testenv.Secret, "POSTGRES_PASSWORD="+databasePassword)...)
	testenv.Must(t, err)
	serverAddress, serverErr := throwaway.FreeAddress(t.Context())
	workerAddress, workerErr := throwaway.FreeAddress(t.Context())
	testenv.Must(t, errors.Join(serverErr, workerErr))

	redisAddress := strings.TrimPrefix(redis.URL, "redis://")
	policyMount := strings.Split(servicesOf[composeMappings](t, composeFile(t))["server"].Volumes[0], ":")[1]
	compose := nativeCompose{t, servicesOf[composeService](t, config), strings.NewReplacer(
		"postgres:5432", database.Host, "@127.0.0.1:5432", "@"+database.Host,
		"redis:6379", redisAddress, "redis://127.0.0.1:6379", redis.URL,
		"0.0.0.0:8080", serverAddress, "127.0.0.1:8080", serverAddress, "localhost:8080", serverAddress,
		"127.0.0.1:8081", workerAddress,
		policyMount, r.Dir,
	)}

	// This is what PostgreSQL's image does with its variables.
	image := compose.services["postgres"].Environment
	testenv.Equal(t, url.UserPassword(image["POSTGRES_USER"], image["POSTGRES_PASSWORD"]).String(), database.User.String())
	conn, err := pgx.Connect(t.Context(), postgres.URL)
	testenv.Must(t, err)
	_, err = conn.Exec(t.Context(), "CREATE DATABASE "+image["POSTGRES_DB"])
	testenv.Must(t, errors.Join(err, conn.Close(t.Context())))

	compose.start("worker")
	// Commands run where `docker compose exec server` would run them.
	operator := &rig{t: t, Deployment: compose.start("server")}
	for name := range compose.services {
		testenv.Eventually(t, name+" is healthy", func() bool { return compose.healthy(name) })
	}

	base := "http://" + serverAddress
	r.agent = client.New(base, operator.twokey("agent", "add", "support-bot", "--profile", "support"))
	action := r.propose(refund("refund_order", r.newOrder(), 1250.5))
	for _, group := range []string{"support", "finance"} {
		r.paid()
		r.vote(client.New(base, operator.reviewerToken(group)), action, api.Approve)
	}
	testenv.Equal(t, r.finished(action.ID).Status, api.StatusSucceeded)
	r.paid(125050)

	testenv.Must(t, postgres.Halt())
	for _, name := range []string{"postgres", "server", "worker"} {
		if compose.healthy(name) {
			t.Errorf("%s passes its health check without the database", name)
		}
	}
}
