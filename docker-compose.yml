# There is no default password. docs/deployment.md shows how to write the four secrets to .env.

x-settings: &settings
  SEEPAGE_DATABASE_URL: postgresql://seepage:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/seepage
  SEEPAGE_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  SEEPAGE_SECRET_KEY: ${SEEPAGE_SECRET_KEY:?set it in .env}
  SEEPAGE_ALLOWED_HOSTS: ${SEEPAGE_ALLOWED_HOSTS:-}
  SEEPAGE_DATA_DIR: /data

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *service
  command: [seepage, worker]
  stop_grace_period: 30s
  healthcheck:
    test: [CMD-SHELL, 'find "$$SEEPAGE_HEARTBEAT_FILE" -mmin -1 | grep -q .']
    interval: 15s
    start_period: 60s

services:
  migrate:
    <<: *service
    command: [seepage, migrate]
    restart: "no"
    environment: *settings
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *service
    command: [seepage, serve]
    environment:
      <<: *settings
      SEEPAGE_HOST: 0.0.0.0
      SEEPAGE_PORT: "8000"
      SEEPAGE_PUBLIC_URL: ${SEEPAGE_PUBLIC_URL:-}
      SEEPAGE_ADMIN_KEY: ${SEEPAGE_ADMIN_KEY:?set it in .env}
      SEEPAGE_ALLOWED_S3_PREFIXES: ${SEEPAGE_ALLOWED_S3_PREFIXES:-}
    ports: ["${SEEPAGE_PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 15s
      start_period: 60s

  worker:
    <<: *worker
    environment:
      <<: *settings
      SEEPAGE_DEVICE: cpu
      SEEPAGE_HEARTBEAT_FILE: /tmp/heartbeat

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: { TORCH_INDEX: "https://pypi.org/simple" }
    environment:
      <<: *settings
      SEEPAGE_DEVICE: cuda
      SEEPAGE_HEARTBEAT_FILE: /tmp/heartbeat
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: seepage
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, seepage]
      interval: 5s
      retries: 20

  redis:
    image: redis:7
    restart: unless-stopped
    command:
      [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      retries: 20

volumes:
  data:
  postgres:
  redis:
