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
    # The order of packages is the table in docs/architecture.md, which a test enforces.
    depguard:
      rules:
        no-database:
          files: ["${config-path}/executor/**", "${config-path}/notify/**", "${config-path}/policy/**", "${config-path}/dualcontrol/**"]
          deny:
            - {pkg: gorm.io, desc: this package has no database}
            - {pkg: github.com/twokey/twokey/models, desc: this package has no database}
        no-network:
          files: ["${config-path}/policy/**", "${config-path}/dualcontrol/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/egress, desc: this package has no network}
        test-helpers:
          files: [$all, "!$test", "!${config-path}/internal/testenv/**", "!${config-path}/internal/stripetest/**", "!${config-path}/notify/notifytest/**", "!${config-path}/internal/ssotest/**", "!${config-path}/internal/slacktest/**", "!${config-path}/internal/passkey/passkeytest/**", "!${config-path}/models/dbtest/**", "!${config-path}/scripts/**"]
          deny:
            - {pkg: github.com/twokey/twokey/internal/testenv, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/models/dbtest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/stripetest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/notify/notifytest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/ssotest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/slacktest, desc: only tests may use it}
            - {pkg: github.com/twokey/twokey/internal/passkey/passkeytest, desc: only tests may use it}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/twokey/twokey]
