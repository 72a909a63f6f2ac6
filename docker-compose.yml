# The scaled set-up. docs/operator.md says how to start it, and what goes into .env.

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-settings: &settings
  # These win over .env. Any other data folder would lie outside the volume, and be lost with the container.
  WILTWATCH_DATA_DIR: /data
  WILTWATCH_DATABASE_URL: postgresql://wiltwatch@postgres:5432/wiltwatch
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
  WILTWATCH_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-wiltwatch: &wiltwatch
  <<: *service
  init: true
  cap_drop: [ALL]
  env_file: .env
  environment: *settings
  volumes: ["data:/data"]
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy

x-worker: &worker
  <<: *wiltwatch
  build:
    context: .
    target: worker
  command: [wiltwatch, worker]
  stop_grace_period: 30s
  healthcheck:
    test: [CMD, wiltwatch, check-worker]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  api:
    <<: *wiltwatch
    build:
      context: .
      target: api
    # It migrates the database before it serves.
    command: [wiltwatch, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      # Forwarded headers are believed, which is right only while others must come through the proxy.
      FORWARDED_ALLOW_IPS: "*"
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
      interval: 10s
      timeout: 10s
      start_period: 120s

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  postgres:
    <<: *service
    image: postgres:15-bookworm
    environment:
      POSTGRES_USER: wiltwatch
      POSTGRES_DB: wiltwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    shm_size: 256mb
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the image's first start runs a passing server on the socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, wiltwatch]
      interval: 5s
      timeout: 5s
      start_period: 60s

  redis:
    <<: *service
    image: redis:7.2-bookworm
    # It keeps nothing: the database knows every task, and lost messages are sent again.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      timeout: 5s

  proxy:
    <<: *service
    profiles: [tls]
    image: caddy:2
    command: [caddy, run, --config, /etc/caddy/Caddyfile, --adapter, caddyfile]
    environment:
      DOMAIN: ${DOMAIN:-localhost}
    ports: ["80:80", "443:443"]
    volumes: ["./deploy/Caddyfile:/etc/caddy/Caddyfile:ro", "certificates:/data"]
    depends_on:
      api:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:2020/"]
      interval: 30s
      timeout: 5s

volumes:
  data:
  postgres:
  certificates:
    # Independent of the project name, which a restore changes: stations trust the authority stored here.
    name: ${CERTIFICATES_VOLUME:-wiltwatch_certificates}
