# docker compose up --build      See docs/network.md for the variables.
x-role: &role
  build: .
  entrypoint: [python, -P, -m, wasn.containers]  # -P: the image's code, never the mounted checkout's
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, test, -e, /tmp/wasn-ready]
    interval: 1s
    start_period: 30m  # a large scenario takes a while to render

services:
  # Renders the scenario, makes the keys and scores the result. Only it sees the ground truth.
  # It is root just long enough to make the folders, and then becomes the owner of this file.
  stage:
    <<: *role
    command: [stage]
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID]
    network_mode: none
    working_dir: /project
    environment:
      WASN_SCENARIO: ${WASN_SCENARIO:-wireless}
      WASN_NODES: ${WASN_NODES:-}
      WASN_ALIGN: ${WASN_ALIGN:-}
      WASN_SEPARATOR: ${WASN_SEPARATOR:-}
      WASN_CODEC: ${WASN_CODEC:-}
      WASN_BUDGET: ${WASN_BUDGET:-}
      WASN_RADIO: ${WASN_RADIO:-}
      WASN_PACE: ${WASN_PACE:-}
      WASN_DELIVERY: ${WASN_DELIVERY:-}
      WASN_SEED: ${WASN_SEED:-}
      WASN_TIMEOUT: ${WASN_TIMEOUT:-}
      WASN_FAULTS: ${WASN_FAULTS:-}
      WASN_SET: ${WASN_SET:-}
      WASN_SPEECH: ${WASN_SPEECH:-}
    volumes:
      - .:/project:ro
      - ${WASN_SPEECH:-./scenarios/speech}:/speech:ro
      - ./results:/results
      - center:/center
      - nodes:/nodes

  fusion-center:
    <<: *role
    command: [fusion-center]
    volumes: ["center:/center"]
    depends_on:
      stage: {condition: service_healthy}

  node:
    <<: *role
    command: [node]
    deploy:
      replicas: ${WASN_NODES:-6}
    volumes: ["nodes:/nodes"]
    depends_on:
      stage: {condition: service_healthy}

networks:
  default:
    internal: true

volumes:
  center:
  nodes:
