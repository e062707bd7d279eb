# A router, a config node, three shards and Prometheus. There is no authentication, so ports are published on loopback.
name: shardine

x-shardine: &shardine
  build: .
  restart: unless-stopped
  # A clean stop waits for a flush. A kill is safe too, and only makes the next start replay the log.
  stop_grace_period: 30s

x-check: &check
  interval: 2s
  timeout: 5s
  start_period: 60s

# It is healthy once the config node has added it.
x-shard: &shard
  <<: *shardine
  command: shard
  healthcheck:
    <<: *check
    test: [CMD, /shardine, health, "127.0.0.1:28018"]

services:
  router:
    <<: *shardine
    command: router --config config:27019
    ports:
      - 127.0.0.1:27017:27017
      - 127.0.0.1:9216:9216
    healthcheck:
      <<: *check
      test: [CMD, /shardine, health, "127.0.0.1:9216"]

  config:
    <<: *shardine
    command: config --shards shard0/shard0:27018,shard1/shard1:27018,shard2/shard2:27018
    volumes: [config:/data]
    healthcheck:
      <<: *check
      test: [CMD, /shardine, health, "127.0.0.1:28019"]

  shard0:
    <<: *shard
    volumes: [shard0:/data]

  shard1:
    <<: *shard
    volumes: [shard1:/data]

  shard2:
    <<: *shard
    volumes: [shard2:/data]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *check
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]

volumes:
  config:
  shard0:
  shard1:
  shard2:
  prometheus:
