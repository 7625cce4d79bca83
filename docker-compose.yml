# A three-node cluster with TLS and tokens. docs/operations.md says how to call it from the host.

x-node: &node
  image: ${LATCHQ_IMAGE:-latchq}
  # The credentials service builds it.
  pull_policy: never
  depends_on:
    credentials:
      condition: service_completed_successfully
  # Reaps what handlers leave behind.
  init: true
  restart: unless-stopped
  # The pool's grace of 30 s, and time to hand the leadership on.
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, latchq, cluster, ready, --ca-file, /credentials/ca.pem]
    interval: 3s
    start_period: 30s

x-settings: &settings
  LATCHQ_PEERS: n1=n1:7500,n2=n2:7500,n3=n3:7500
  LATCHQ_CONFIG: /examples/compose.toml

services:
  # Keeps the CA's key and the tokens in `secrets`, and gives the nodes only what they need.
  credentials:
    image: ${LATCHQ_IMAGE:-latchq}
    build:
      context: .
      args: [BUILD_IMAGE, RUNTIME_IMAGE, PREBUILT]
    entrypoint: []
    working_dir: /secrets
    command: [sh, -c, "latchq credentials init . && cp ca.pem tokens.json n?.pem n?.key /credentials"]
    network_mode: none
    volumes: [secrets:/secrets, credentials:/credentials]

  n1:
    <<: *node
    environment: { <<: *settings, LATCHQ_NAME: n1 }
    ports: ["127.0.0.1:${LATCHQ_PORT_1:-7400}:7400"]
    volumes: [n1:/data, credentials:/credentials:ro, ./examples:/examples:ro]

  n2:
    <<: *node
    environment: { <<: *settings, LATCHQ_NAME: n2 }
    ports: ["127.0.0.1:${LATCHQ_PORT_2:-7401}:7400"]
    volumes: [n2:/data, credentials:/credentials:ro, ./examples:/examples:ro]

  n3:
    <<: *node
    environment: { <<: *settings, LATCHQ_NAME: n3 }
    ports: ["127.0.0.1:${LATCHQ_PORT_3:-7402}:7400"]
    volumes: [n3:/data, credentials:/credentials:ro, ./examples:/examples:ro]

volumes:
  secrets:
  credentials:
  n1:
  n2:
  n3:
