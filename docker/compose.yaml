# Three replicas behind nginx, on http://127.0.0.1:8080:
#   ARCHIVE=/path/to/netcdf docker compose -f docker/compose.yaml up --build
# Without ARCHIVE it serves the sample.
name: zarrgate

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-replica: &replica
  <<: *confined
  build:
    context: ..
    dockerfile: docker/Dockerfile
  command: [serve, archive=/data]
  environment:
    ZARRGATE_LOG_FORMAT: json
    ZARRGATE_PUBLIC_URL: ${PUBLIC_URL:-http://127.0.0.1:8080}
  mem_limit: 4g
  stop_grace_period: 30s

services:
  zarrgate-0:
    <<: *replica
    volumes: [&archive "${ARCHIVE:-../sample}:/data:ro", "cache-0:/cache"]
  zarrgate-1:
    <<: *replica
    volumes: [*archive, "cache-1:/cache"]
  zarrgate-2:
    <<: *replica
    volumes: [*archive, "cache-2:/cache"]

  proxy:
    <<: *confined
    image: docker.io/nginxinc/nginx-unprivileged:stable-alpine
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    tmpfs: [/tmp]
    # nginx looks the replicas' addresses up once, so it restarts when Compose replaces one.
    depends_on:
      zarrgate-0: &healthy { condition: service_healthy, restart: true }
      zarrgate-1: *healthy
      zarrgate-2: *healthy

volumes:
  cache-0:
  cache-1:
  cache-2:
