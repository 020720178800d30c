# A coordinator and its workers on one machine. It needs Docker Engine 26 or later.
#
#   docker compose -f deploy/compose.yaml up --build --detach                  # --profile cuda adds a GPU worker
#   docker compose -f deploy/compose.yaml cp coordinator:/var/lib/tenfold/user.access .
#   tenfold submit study.toml --access user.access --wait
name: tenfold

x-service: &service
  image: tenfold:0.1.0
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-worker: &worker
  <<: *service
  depends_on:
    coordinator: { condition: service_healthy }
  stop_grace_period: 15s
  volumes:
    # Its cache.
    - { type: volume, target: /var/lib/tenfold }
    # Of the coordinator's secrets, a worker sees only its own.
    - { type: volume, source: state, target: /worker.access, read_only: true, volume: { subpath: worker.access } }

services:
  coordinator:
    <<: *service
    build: { context: .., dockerfile: deploy/Dockerfile, target: cpu }
    command: [coordinator, --listen=0.0.0.0:7010, --web=0.0.0.0:7011, --advertise=127.0.0.1:7010]
    ports: ["127.0.0.1:7010:7010", "127.0.0.1:7011:7011"]
    volumes: ["state:/var/lib/tenfold"]
    healthcheck:
      test: [CMD, /usr/local/bin/tenfold, status, --access=user.access]
      interval: 10s
      start_period: 5m
      start_interval: 1s

  # It trains a fold on each core.
  worker:
    <<: *worker
    # Only the coordinator builds this image: two services that build one tag can collide.
    pull_policy: never
    command: [worker, --access=/worker.access, --coordinator=coordinator:7010, --device=cpu]

  cuda-worker:
    <<: *worker
    profiles: [cuda]
    image: tenfold:0.1.0-cuda
    build: { context: .., dockerfile: deploy/Dockerfile, target: cuda }
    command: [worker, --access=/worker.access, --coordinator=coordinator:7010, --device=cuda]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  state:
