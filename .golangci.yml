version: "2"

run:
  timeout: 15m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gocyclo
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    errcheck:
      # Nothing is lost when closing one of these fails.
      exclude-functions: [(io.ReadCloser).Close, (*github.com/gorilla/websocket.Conn).Close, fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocyclo:
      min-complexity: 20
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test: {begin: false}
      tb: {name: false}
    # Imports point down the table in docs/architecture.md, never up. Each rule
    # names a package, and refuses it to the code in every row below its own.
    depguard:
      rules:
        demo:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/demo, desc: imports point down}
            - {pkg: github.com/twokey/twokey/internal/bench, desc: imports point down}
            - {pkg: github.com/twokey/twokey/internal/chaos, desc: imports point down}
        app:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/app, desc: imports point down}
        handlers:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/handlers, desc: imports point down}
            - {pkg: github.com/twokey/twokey/internal/metrics, desc: imports point down}
        web:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/web, desc: imports point down}
        approvals:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/approvals, desc: imports point down}
        notify:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/notify, desc: imports point down}
        auth:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/auth, desc: imports point down}
        forms:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/forms, desc: imports point down}
        audit:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/internal/audit/**", "!${config-path}/internal/queue/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/audit, desc: imports point down}
            - {pkg: github.com/twokey/twokey/internal/queue, desc: imports point down}
        executor:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/internal/audit/**", "!${config-path}/internal/queue/**", "!${config-path}/executor/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/executor, desc: imports point down}
        models:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/internal/audit/**", "!${config-path}/internal/queue/**", "!${config-path}/executor/**", "!${config-path}/models/**", "!${config-path}/e2e/**", "!${config-path}/scripts/**"]
          deny:
            - {pkg: github.com/twokey/twokey/models, desc: imports point down}
        policy:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/internal/audit/**", "!${config-path}/internal/queue/**", "!${config-path}/executor/**", "!${config-path}/models/**", "!${config-path}/policy/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/policy, desc: imports point down}
        dualcontrol:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/internal/audit/**", "!${config-path}/internal/queue/**", "!${config-path}/executor/**", "!${config-path}/models/**", "!${config-path}/policy/**", "!${config-path}/dualcontrol/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/dualcontrol, desc: imports point down}
        client:
          files: [$all, "!${config-path}/cmd/**", "!${config-path}/internal/{demo,bench,chaos}/**", "!${config-path}/internal/app/**", "!${config-path}/internal/metrics/**", "!${config-path}/handlers/**", "!${config-path}/web/**", "!${config-path}/approvals/**", "!${config-path}/internal/notify/**", "!${config-path}/internal/auth/**", "!${config-path}/internal/forms/**", "!${config-path}/internal/audit/**", "!${config-path}/internal/queue/**", "!${config-path}/executor/**", "!${config-path}/models/**", "!${config-path}/policy/**", "!${config-path}/dualcontrol/**", "!${config-path}/client/**", "!${config-path}/e2e/**"]
          deny:
            - {pkg: github.com/twokey/twokey/client, desc: imports point down}
        api:
          files: ["${config-path}/static/**", "${config-path}/internal/canon/**", "${config-path}/internal/egress/**"]
          deny:
            - {pkg: github.com/twokey/twokey/api, desc: imports point down}
        no-database:
          files: ["${config-path}/executor/**", "${config-path}/internal/notify/**", "${config-path}/policy/**", "${config-path}/dualcontrol/**"]
          deny:
            - {pkg: gorm.io, desc: this package has no database}
            - {pkg: github.com/twokey/twokey/models, desc: this package has no database}
        no-network:
          files: ["${config-path}/policy/**", "${config-path}/dualcontrol/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/egress, desc: this package has no network}
        test-helpers:
          files: [$all, "!$test", "!${config-path}/internal/testenv/**", "!${config-path}/internal/stripetest/**", "!${config-path}/internal/notify/notifytest/**", "!${config-path}/internal/ssotest/**", "!${config-path}/models/dbtest/**", "!${config-path}/scripts/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/testenv, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/models/dbtest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/stripetest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/notify/notifytest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/ssotest, desc: only tests may use it}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/twokey/twokey]
