# See docs/deployment.md. The two passwords come from a file named .env, and go into URLs:
# make them with `openssl rand -hex 24`.
# The dashboard and the API ask for a token: `docker compose exec server torchtrend token create me`.

# Each service gives the image a tag of its own: Compose builds them at once, and two builds of one
# tag can collide (docker/buildx#3576). The three share all their layers.
x-torchtrend: &torchtrend
  build: .
  init: true
  restart: unless-stopped
  environment: &settings
    TORCHTREND_DATABASE_URL: "postgresql://torchtrend:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/torchtrend"
    TORCHTREND_BROKER_URL: "redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0"
    TORCHTREND_INDEX_URL: "${TORCHTREND_INDEX_URL:-}"
    TORCHTREND_TORCH_INDEX_URL: "${TORCHTREND_TORCH_INDEX_URL:-}"
    TORCHTREND_UNCONFINED: "${TORCHTREND_UNCONFINED:-}"
    # A name without a value is passed on from .env or the shell, and left out if neither has it.
    HTTP_PROXY:
    HTTPS_PROXY:
    NO_PROXY:
    http_proxy:
    https_proxy:
    no_proxy:
  volumes:
    - "${TEAM_WORKLOADS:-workloads}:/workloads:ro"
    - envs:/envs
    - turns:/turns
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *torchtrend
  stop_grace_period: 30s
  environment:
    <<: *settings
    HF_TOKEN:
    HF_ENDPOINT:
  volumes:
    - "${TEAM_WORKLOADS:-workloads}:/workloads:ro"
    - "${MODEL_CACHE:-models}:/models"
    - envs:/envs
    - turns:/turns
  # Loaders and NCCL exchange tensors there. It is a limit, and takes no memory by itself.
  shm_size: 16gb
  healthcheck:
    # Run seldom and kept tiny, since it shares the cores that are being timed.
    test: ["CMD-SHELL", 'test -n "$$(find "$$HOME/.torchtrend-worker" -mmin -1)"']
    interval: 60s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: torchtrend
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?set it in .env}"
    ports: ["${FLEET_ADDRESS:-127.0.0.1}:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-p", "5432", "-U", "torchtrend"]
      interval: 10s

  redis:
    image: redis:7
    restart: unless-stopped
    # It only wakes workers, so it keeps nothing.
    command: ["redis-server", "--port", "6379", "--save", "", "--requirepass", "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: "${REDIS_PASSWORD:?set it in .env}"
    ports: ["${FLEET_ADDRESS:-127.0.0.1}:6379:6379"]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli -p 6379 ping | grep -q PONG"]
      interval: 10s

  server:
    <<: *torchtrend
    image: torchtrend
    command: ["serve", "--host", "0.0.0.0", "--port", "8000", "--no-worker"]
    environment:
      <<: *settings
      TORCHTREND_PUBLIC_URL: "${TORCHTREND_PUBLIC_URL:-http://localhost:8000}"
      TORCHTREND_PRIVATE: "${TORCHTREND_PRIVATE:-}"
      TORCHTREND_SMTP_URL: "${TORCHTREND_SMTP_URL:-}"
      TORCHTREND_ALERT_TO: "${TORCHTREND_ALERT_TO:-}"
      TORCHTREND_MAIL_FROM: "${TORCHTREND_MAIL_FROM:-}"
      TORCHTREND_SLACK_URL: "${TORCHTREND_SLACK_URL:-}"
      TORCHTREND_WEBHOOK_URL: "${TORCHTREND_WEBHOOK_URL:-}"
      TORCHTREND_KEEP_SAMPLES_DAYS: "${TORCHTREND_KEEP_SAMPLES_DAYS:-}"
    ports: ["${WEB_ADDRESS:-127.0.0.1}:8000:8000"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]
      interval: 60s
      start_period: 60s

  worker:
    <<: *worker
    image: torchtrend-worker
    command: ["worker", "--alive-file", "~/.torchtrend-worker"]

  gpu-worker:
    <<: *worker
    image: torchtrend-gpu-worker
    profiles: ["gpu"]
    command: ["worker", "--device", "cuda", "--alive-file", "~/.torchtrend-worker"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["${GPU:-0}"], capabilities: ["gpu"] }

  # Shows mail at http://localhost:8025, given TORCHTREND_SMTP_URL=smtp://mail:1025.
  mail:
    image: axllent/mailpit:v1.27
    profiles: ["mail"]
    user: "10001"
    ports: ["127.0.0.1:8025:8025"]
    healthcheck:
      test: ["CMD", "/mailpit", "readyz"]
      interval: 60s

volumes:
  postgres:
  envs:
  models:
  turns:
  workloads:
