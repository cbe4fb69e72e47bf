# Adds gclane to the compose file of Gitea's or Forgejo's manual, whose service is named server.
# Copy it beside that file as docker-compose.override.yml, with a clone of gclane in ./gclane.
services:
  server:
    environment:
      # Git's own gc is turned off, and Gitea's gc task then only refreshes sizes.
      - GITEA__git_0X2E_config__gc_0X2E_auto=0
      - GITEA__git_0X2E_config__receive_0X2E_autogc=false
      - GITEA__git_0X2E_config__maintenance_0X2E_auto=false
      - GITEA__cron_0X2E_git_gc_repos__ARGS=--auto
    ports:
      # gclane's console. For other machines, put a TLS proxy in front and change GCLANE_PUBLIC_URL.
      - 127.0.0.1:7420:7420

  gclane:
    build:
      context: ./gclane
      dockerfile: deploy/Dockerfile
    image: gclane
    pull_policy: build
    container_name: gclane
    restart: always
    # Gitea's USER_UID and USER_GID.
    user: "1000:1000"
    # To see Gitea's pushes, and to reach it at its own port.
    pid: service:server
    network_mode: service:server
    volumes_from:
      - server
    volumes:
      - gclane-state:/var/lib/gclane
      #- /backup/gclane:/backup
    environment:
      # For a rootless image: /var/lib/gitea/git/repositories
      - GCLANE_ROOT=/data/git/repositories
      - GCLANE_PUBLIC_URL=http://localhost:7420
      #- GCLANE_BACKUP_DIR=/backup
    # Idle priority counts only inside a container. Between containers, this weight does (the default is 1024).
    cpu_shares: 200

volumes:
  gclane-state:
