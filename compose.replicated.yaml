# The cluster of compose.yaml, with three members in each shard and in the config group.
name: shardine-replicated

x-config: &config
  extends: { file: compose.yaml, service: config }
  command:
    - config
    - --members=config-a:27019,config-b:27019,config-c:27019
    - --shards=shard0/shard0-a:27018,shard0-b:27018,shard0-c:27018
    - --shards=shard1/shard1-a:27018,shard1-b:27018,shard1-c:27018
    - --shards=shard2/shard2-a:27018,shard2-b:27018,shard2-c:27018

x-shard0: &shard0
  extends: { file: compose.yaml, service: shard0 }
  command: shard --members=shard0-a:27018,shard0-b:27018,shard0-c:27018

x-shard1: &shard1
  extends: { file: compose.yaml, service: shard1 }
  command: shard --members=shard1-a:27018,shard1-b:27018,shard1-c:27018

x-shard2: &shard2
  extends: { file: compose.yaml, service: shard2 }
  command: shard --members=shard2-a:27018,shard2-b:27018,shard2-c:27018

services:
  router:
    extends: { file: compose.yaml, service: router }
    command: router --config=config-a:27019,config-b:27019,config-c:27019
  prometheus:
    extends: { file: compose.yaml, service: prometheus }

  config-a: { <<: *config, volumes: ["config-a:/data"] }
  config-b: { <<: *config, volumes: ["config-b:/data"] }
  config-c: { <<: *config, volumes: ["config-c:/data"] }

  shard0-a: { <<: *shard0, volumes: ["shard0-a:/data"] }
  shard0-b: { <<: *shard0, volumes: ["shard0-b:/data"] }
  shard0-c: { <<: *shard0, volumes: ["shard0-c:/data"] }

  shard1-a: { <<: *shard1, volumes: ["shard1-a:/data"] }
  shard1-b: { <<: *shard1, volumes: ["shard1-b:/data"] }
  shard1-c: { <<: *shard1, volumes: ["shard1-c:/data"] }

  shard2-a: { <<: *shard2, volumes: ["shard2-a:/data"] }
  shard2-b: { <<: *shard2, volumes: ["shard2-b:/data"] }
  shard2-c: { <<: *shard2, volumes: ["shard2-c:/data"] }

volumes:
  prometheus:
  config-a:
  config-b:
  config-c:
  shard0-a:
  shard0-b:
  shard0-c:
  shard1-a:
  shard1-b:
  shard1-c:
  shard2-a:
  shard2-b:
  shard2-c:
