# The tools are built here, each at a pinned version, so that go.mod lists only what the product needs.
TOOLS ?= $(CURDIR)/.tools
GOLANGCI_VERSION := v2.15.0
TEMPL_VERSION := $(shell awk '$$1 == "github.com/a-h/templ" { print $$2 }' go.mod)
GOLANGCI := $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
TEMPL := $(TOOLS)/templ-$(TEMPL_VERSION)/templ
PYTHON_PINS := ruff==0.16.9 mypy==2.3.0 flit-core==4.0.2
PYTHON_TOOLS := $(TOOLS)/python-$(firstword $(shell echo $(PYTHON_PINS) | cksum))

PREFIX ?= $(HOME)/.local
FUZZTIME ?= 30s
DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: bench chaos fuzz test race test-needs lint lint-python lint-javascript generate build install dist

RUNTESTS = TWOKEY_TEST_NODE="$$(scripts/find-node 22 "$(TOOLS)/node-22")" TWOKEY_TEST_PYTHON="$(PYTHON_TOOLS)/bin/python" \
	go run ./scripts/runtests -count=1 -timeout 45m
# The end-to-end tests that give the race detector something to watch: the storm, whose programs are then built with it,
# and those that run Twokey's own packages in the test's process. The others only drive programs that it cannot see.
WATCHED_E2E := Storm|TheClient|TwoServers|MadeUpRecording|ReplayedWrites|ReplayCatches|PolicySnippets|StoredDatabases

# Many tests wait for a lease or a browser, so more run at once than there are cores.
test: test-needs
	$(RUNTESTS) -parallel 8 ./...

race: test-needs
	scripts/install-missing gcc
	$(RUNTESTS) -race -parallel 6 $$(go list ./... | grep -v '/e2e$$')
	$(RUNTESTS) -race -parallel 6 -run '$(WATCHED_E2E)' ./e2e

# Where there is no npm, or neither Node.js 22 nor micromamba, the tests that need them report themselves as skipped.
test-needs:
	scripts/install-missing git postgresql redis chromium compose curl npm python3 bubblewrap nginx pgbouncer
	if command -v npm >/dev/null; then $(MAKE) --no-print-directory e2e/node_modules; fi
	-$(MAKE) --no-print-directory $(PYTHON_TOOLS)/installed

# For example: make chaos CHAOS="--seed 7 --actions 500 --deployment embedded storm"
chaos:
	scripts/install-missing postgresql redis
	go run ./cmd/chaos $(CHAOS)

fuzz:
	scripts/install-missing postgresql
	scripts/fuzz $(FUZZTIME)

lint: $(GOLANGCI) $(TEMPL) lint-python lint-javascript
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}/*.go' ./...)) && test -z "$$unformatted" || \
		{ echo "gofmt would change: $$unformatted"; exit 1; }
	go mod tidy -diff
	scripts/check-generated $(TEMPL)
	go vet ./...
	$(GOLANGCI) run --allow-parallel-runners
	cd harness/bench/dbos && go mod tidy -diff && go vet . && $(GOLANGCI) run --allow-parallel-runners

lint-python: $(PYTHON_TOOLS)/installed
	$(PYTHON_TOOLS)/bin/ruff check
	$(PYTHON_TOOLS)/bin/ruff format --diff sdk examples/agents e2e/testdata/sdk
	$(PYTHON_TOOLS)/bin/mypy --strict --python-version 3.10 --cache-dir "$(PYTHON_TOOLS)/cache" \
		sdk/python/twokey examples/agents/*.py e2e/testdata/sdk/*.py

# sdk/typescript/dist is committed, so that the package installs without a compiler.
lint-javascript: e2e/node_modules
	e2e/node_modules/.bin/biome lint --error-on-warnings
	e2e/node_modules/.bin/biome format sdk examples
	built=$$(mktemp -d) && trap 'rm -rf "$$built"' EXIT && e2e/node_modules/.bin/tsc --project sdk/typescript --outDir "$$built" && \
		{ diff -ru sdk/typescript/dist "$$built" || { echo "sdk/typescript/dist is out of date. Run: make generate"; exit 1; }; }
	e2e/node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict \
		--target esnext --module esnext --lib esnext,dom,dom.iterable static/assets/*.js
	e2e/node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --preserveSymlinks --typeRoots e2e/node_modules/@types --types node \
		--target esnext --module nodenext --lib esnext,dom e2e/testdata/agents/*.mjs e2e/testdata/agents/examples/*.mjs e2e/testdata/sdk/*.mjs
	e2e/node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --typeRoots e2e/node_modules/@types --types node \
		--target esnext --module nodenext --lib esnext,dom e2e/testdata/clients/*.mjs e2e/testdata/issuer/*.mjs

# BENCH holds flags and names, such as BENCH="--scale 0.1 latency".
bench: build
	scripts/install-missing postgresql redis
	go run ./cmd/bench --bin "$(CURDIR)/bin" $(BENCH)

generate: $(TEMPL) e2e/node_modules
	rm -rf sdk/typescript/dist
	e2e/node_modules/.bin/tsc --project sdk/typescript
	$(TEMPL) fmt .
	$(TEMPL) generate

build:
	CGO_ENABLED=0 go build -trimpath -tags nomsgpack -o bin/ ./cmd/server ./cmd/worker ./cmd/twokey ./cmd/twokey-hook

install:
	scripts/build "$(PREFIX)/bin"

dist:
	scripts/dist "$(DIST)" $(PLATFORMS)

e2e/node_modules: e2e/package-lock.json
	scripts/install-missing npm
	cd e2e && npm ci --ignore-scripts --install-links=false
	touch $@

$(PYTHON_TOOLS)/installed:
	scripts/install-python-tools $(@D) $(PYTHON_PINS)
	touch $@

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

$(TEMPL):
	GOBIN=$(@D) go install github.com/a-h/templ/cmd/templ@$(TEMPL_VERSION)
