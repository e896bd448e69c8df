# The distributed deployment. It reads its secrets from .env and its policy from
# config/twokey.yaml; docs/install.md has the steps.

x-twokey: &twokey
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-settings: &settings
  TWOKEY_DATABASE_URL: "postgres://twokey:${POSTGRES_PASSWORD:?put one in .env, from openssl rand -hex 32}@postgres:5432/twokey?sslmode=disable"
  TWOKEY_BASE_URL: "${TWOKEY_BASE_URL:-http://localhost:8080}"
  TWOKEY_REDIS_URL: redis://redis:6379/0
  TWOKEY_SECRET: "${TWOKEY_SECRET:?put one in .env, from openssl rand -hex 32}"
  # Compose gives a container only the variables that are named here. An empty one counts as unset.
  TWOKEY_LOG_FORMAT: "${TWOKEY_LOG_FORMAT:-}"
  TWOKEY_LOG_LEVEL: "${TWOKEY_LOG_LEVEL:-}"
  TWOKEY_METRICS_LISTEN: "${TWOKEY_METRICS_LISTEN:-}"
  TWOKEY_POLICY_APPROVAL: "${TWOKEY_POLICY_APPROVAL:-}"
  TWOKEY_RETENTION: "${TWOKEY_RETENTION:-}"

x-probe: &probe
  interval: 5s
  timeout: 5s
  retries: 5
  start_period: 30s

services:
  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: twokey
      POSTGRES_DB: twokey
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?put one in .env, from openssl rand -hex 32}"
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *probe
      # Over TCP, since the image's first start runs a temporary server that has only a socket.
      test: [CMD, pg_isready, --dbname, "postgres://twokey@127.0.0.1:5432/twokey"]

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # The sweeper makes up for whatever it loses, so it keeps nothing on disk.
    command: [redis-server, --save, "", --appendonly, "no"]
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, -u, "redis://127.0.0.1:6379", ping]

  server:
    <<: *twokey
    command: [server]
    environment:
      <<: *settings
      TWOKEY_LISTEN: 0.0.0.0:8080
      TWOKEY_CONFIG: /etc/twokey/twokey.yaml
      TWOKEY_TRUSTED_PROXIES: "${TWOKEY_TRUSTED_PROXIES:-}"
      TWOKEY_PASSWORDS: "${TWOKEY_PASSWORDS:-}"
      TWOKEY_SESSION_LIFETIME: "${TWOKEY_SESSION_LIFETIME:-}"
      TWOKEY_SESSION_IDLE: "${TWOKEY_SESSION_IDLE:-}"
      TWOKEY_OIDC_ISSUER: "${TWOKEY_OIDC_ISSUER:-}"
      TWOKEY_OIDC_CLIENT_ID: "${TWOKEY_OIDC_CLIENT_ID:-}"
      TWOKEY_OIDC_CLIENT_SECRET: "${TWOKEY_OIDC_CLIENT_SECRET:-}"
      TWOKEY_OIDC_SCOPES: "${TWOKEY_OIDC_SCOPES:-}"
      TWOKEY_OIDC_GROUPS_CLAIM: "${TWOKEY_OIDC_GROUPS_CLAIM:-}"
      TWOKEY_OIDC_ROLES: "${TWOKEY_OIDC_ROLES:-}"
      TWOKEY_OIDC_GROUPS: "${TWOKEY_OIDC_GROUPS:-}"
      TWOKEY_MCP_WAIT: "${TWOKEY_MCP_WAIT:-}"
      TWOKEY_MCP_ISSUER: "${TWOKEY_MCP_ISSUER:-}"
      TWOKEY_MCP_CLIENTS: "${TWOKEY_MCP_CLIENTS:-}"
      TWOKEY_MCP_AUDIENCE: "${TWOKEY_MCP_AUDIENCE:-}"
      TWOKEY_MCP_SCOPES: "${TWOKEY_MCP_SCOPES:-}"
      TWOKEY_MCP_PERSON_CLAIM: "${TWOKEY_MCP_PERSON_CLAIM:-}"
      TWOKEY_SLACK_APP_TOKEN: "${TWOKEY_SLACK_APP_TOKEN:-}"
      TWOKEY_SLACK_BOT_TOKEN: "${TWOKEY_SLACK_BOT_TOKEN:-}"
      TWOKEY_SLACK_CHANNEL: "${TWOKEY_SLACK_CHANNEL:-}"
      TWOKEY_SLACK_URL: "${TWOKEY_SLACK_URL:-}"
      TWOKEY_MAX_OPEN_ACTIONS: "${TWOKEY_MAX_OPEN_ACTIONS:-}"
      TWOKEY_MAX_RATE: "${TWOKEY_MAX_RATE:-}"
      TWOKEY_MAX_WAITERS: "${TWOKEY_MAX_WAITERS:-}"
      TWOKEY_MAX_SOCKETS: "${TWOKEY_MAX_SOCKETS:-}"
      TWOKEY_MAX_BODIES_MIB: "${TWOKEY_MAX_BODIES_MIB:-}"
    ports:
      - "127.0.0.1:8080:8080"
    volumes:
      # The folder and not the file: a mounted file stays the old one when an editor replaces it.
      - ./config:/etc/twokey:ro
    stop_grace_period: 30s
    healthcheck:
      <<: *probe
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8080/readyz"]

  worker:
    <<: *twokey
    command: [worker]
    environment:
      <<: *settings
      TWOKEY_WORKER_LISTEN: 127.0.0.1:8081
      TWOKEY_WORKER_SLOTS: "${TWOKEY_WORKER_SLOTS:-}"
      # Each secret that the policy names goes here, and to no other service.
      SHOP_URL: "${SHOP_URL:-}"
      SHOP_TOKEN: "${SHOP_TOKEN:-}"
    volumes:
      # The default data folder. Every worker must see the same workspaces.
      - workspaces:/var/lib/twokey/twokey-data
    # For the sandbox, which also needs the options in docs/tools.md: a place to self-test, and a reaper of processes.
    tmpfs: [/tmp]
    init: true
    # The longest time-out that a tool may have, and time to record its answer. An idle worker stops at once.
    stop_grace_period: 17m
    healthcheck:
      <<: *probe
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8081/readyz"]

volumes:
  database:
  workspaces:
