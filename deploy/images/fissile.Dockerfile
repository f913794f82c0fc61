# The platform: control daemon, router and fetcher. Build from the repository's root.
# `--build-context binaries=FOLDER` takes programs that are compiled already.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG RUST=docker.io/library/rust:1-bookworm

FROM ${RUST} AS binaries
COPY . /source
WORKDIR /source
RUN cargo build --locked --release --package fissile-control --package fissile-router \
        --features fissile-control/kafka \
    && cargo build --locked --profile small --package fissile-executor \
    && install --strip target/release/fissile-control target/release/fissile-router target/small/fissile-fetcher /

FROM ${BASE}
# Timers need the time zones, and the Kafka client needs OpenSSL.
RUN packages='ca-certificates libssl3 tzdata' \
    && { dpkg --status $packages > /dev/null 2>&1 \
        || { apt-get update && apt-get install --yes --no-install-recommends $packages; }; } \
    && rm -rf /var/lib/apt/lists/*
COPY --from=binaries /fissile-control /fissile-router /fissile-fetcher /usr/local/bin/
USER 10001:10001
CMD ["fissile-control", "--help"]
