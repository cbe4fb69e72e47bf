# From the top of a clone: docker build --file deploy/Dockerfile --tag gclane .
ARG BASE=debian:trixie-slim
FROM $BASE

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates git mariadb-client openssh-client postgresql-client python3-venv restic tzdata \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /tmp/gclane/
COPY deploy /tmp/gclane/deploy
COPY src /tmp/gclane/src
# Any user may make its state folder, since gclane has to run as whichever user Gitea does.
RUN python3 -m venv /opt/gclane \
    && /opt/gclane/bin/pip install --no-cache-dir "/tmp/gclane[postgres]" \
    && ln -s /opt/gclane/bin/gclane /usr/local/bin/gclane \
    && rm -rf /tmp/gclane \
    && install -d -m 1777 /var/lib/gclane

ENV GCLANE_STATE=/var/lib/gclane GCLANE_LISTEN=0.0.0.0:7420 LANG=C.UTF-8
# The user of Gitea's and Forgejo's images.
USER 1000:1000
EXPOSE 7420
HEALTHCHECK CMD ["python3", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.environ['GCLANE_LISTEN'].rpartition(':')[2])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["gclane"]
CMD ["serve"]
