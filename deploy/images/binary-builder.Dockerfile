# Builds packages for the binary runtime. Build from the repository's root.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM ${BASE}
ENV HOME=/tmp LANG=C.UTF-8
COPY environments/build/binary.sh /usr/local/bin/build
RUN chmod 755 /usr/local/bin/build && ln -s /usr/local/bin/build /build
USER 10001:10001
