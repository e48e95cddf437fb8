# Settings come from .env: see .env.example and docs/deploying.md.
name: clickmask

x-clickmask: &clickmask
  build:
    context: .
    args:
      BAKE_MODEL: ${BAKE_MODEL:-}
  env_file: .env
  environment:
    REDIS_URL: redis://:${REDIS_PASSWORD:?Set REDIS_PASSWORD in .env, to letters and digits}@redis:6379/0
    BASIC_AUTH_USER: ${BASIC_AUTH_USER:?Set BASIC_AUTH_USER in .env}
    BASIC_AUTH_PASS: ${BASIC_AUTH_PASS:?Set BASIC_AUTH_PASS in .env}
    CLICKMASK_WEIGHTS_DIR: /weights
    CLICKMASK_URL: http://127.0.0.1:9090
  volumes:
    - weights:/weights
  networks: [default, redis]
  extra_hosts: ["host.docker.internal:host-gateway"]
  depends_on:
    redis:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: &logging
    driver: local

services:
  backend:
    <<: *clickmask
    command: [serve, --host, 0.0.0.0]
    networks:
      default:
        # Label Studio rejects a webhook whose host name has no dot.
        aliases: [backend.internal]
        # The one internal address that Label Studio may call.
        ipv4_address: 10.213.90.2
      redis:
    ports:
      - ${PUBLISH_AT:-127.0.0.1}:9090:9090

  worker:
    <<: *clickmask
    command: [worker]
    deploy:
      replicas: ${WORKERS:-1}

  trainer:
    <<: *clickmask
    command: [worker, --training]

  redis:
    image: redis:7.4-alpine
    user: redis
    # The password goes into a file, since other users of the host can read a command line.
    command: [sh, -c, 'printf "requirepass %s\nsave \"\"\n" "$$REDISCLI_AUTH" > /tmp/redis.conf && exec redis-server /tmp/redis.conf']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
    networks: [redis]
    restart: unless-stopped
    logging: *logging

  label-studio:
    profiles: [label-studio]
    image: heartexlabs/label-studio:1.23.2
    environment:
      # Label Studio's default blocklist without the backend's address. See docs/deploying.md#ssrf-protection.
      SSRF_PROTECTION_ENABLED: "true"
      ML_BLOCK_LOCAL_IP: "true"
      USE_DEFAULT_BANNED_SUBNETS: "false"
      USER_ADDITIONAL_BANNED_SUBNETS: 0.0.0.0/8,10.0.0.0/9,10.128.0.0/10,10.192.0.0/12,10.208.0.0/14,10.212.0.0/16,10.213.0.0/18,10.213.64.0/20,10.213.80.0/21,10.213.88.0/23,10.213.90.0/31,10.213.90.3/32,10.213.90.4/30,10.213.90.8/29,10.213.90.16/28,10.213.90.32/27,10.213.90.64/26,10.213.90.128/25,10.213.91.0/24,10.213.92.0/22,10.213.96.0/19,10.213.128.0/17,10.214.0.0/15,10.216.0.0/13,10.224.0.0/11,100.64.0.0/10,127.0.0.0/8,169.254.0.0/16,172.16.0.0/12,192.0.0.0/24,192.0.2.0/24,192.88.99.0/24,192.168.0.0/16,198.18.0.0/15,198.51.100.0/24,203.0.113.0/24,224.0.0.0/3,::/127,::ffff:0.0.0.0/96,::ffff:0:0:0/96,64:ff9b::/96,64:ff9b:1::/48,100::/64,2001::/32,2001:20::/28,2001:db8::/32,2002::/16,fc00::/7,fe80::/10,ff00::/8
      # Behind a TLS proxy, logins get 403 unless this holds the public origin.
      CSRF_TRUSTED_ORIGINS: ${CSRF_TRUSTED_ORIGINS:-}
      DISABLE_SIGNUP_WITHOUT_LINK: ${DISABLE_SIGNUP_WITHOUT_LINK:-false}
    ports:
      - ${PUBLISH_LABEL_STUDIO_AT:-127.0.0.1}:8080:8080
    volumes:
      - label-studio:/label-studio/data
    restart: unless-stopped
    logging: *logging

networks:
  default:
    ipam:
      config:
        # ip_range keeps the other containers off the backend's address.
        - {subnet: 10.213.90.0/24, gateway: 10.213.90.1, ip_range: 10.213.90.128/25}
  redis:
    internal: true

volumes:
  weights:
  label-studio:
