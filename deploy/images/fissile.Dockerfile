# The platform: control daemon, router and fetcher. Build from the repository's root.
# `--build-context binaries=FOLDER` takes programs that are compiled already.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG RUST=docker.io/library/rust:1-bookworm

FROM ${RUST} AS binaries
# deploy/dist profiles the router under traffic from these programs.
RUN apt-get update && apt-get install --yes --no-install-recommends nghttp2-client openssl python3 wrk \
    && rustup component add llvm-tools
COPY . /source
WORKDIR /source
RUN programs=$(deploy/dist --package fissile-control --features fissile-control/kafka) \
    && cargo build --locked --profile small --package fissile-executor \
    && install --strip "$programs/fissile-control" "$programs/fissile-router" target/small/fissile-fetcher /

FROM ${BASE}
# Timers need the time zones, and the Kafka client needs OpenSSL.
RUN packages='ca-certificates libssl3 tzdata' \
    && { dpkg --status $packages > /dev/null 2>&1 \
        || { apt-get update && apt-get install --yes --no-install-recommends $packages; }; } \
    && rm -rf /var/lib/apt/lists/*
COPY --from=binaries /fissile-control /fissile-router /fissile-fetcher /usr/local/bin/
USER 10001:10001
CMD ["fissile-control", "--help"]
