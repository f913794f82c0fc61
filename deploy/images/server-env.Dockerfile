# The runtime for any HTTP server. Build from the repository's root.
# BASE brings the server's language, as `--build-arg BASE=docker.io/library/ruby:3.4-slim` does. It needs
# only /bin/sh, since the runtime is linked statically.
# `--build-context binaries=FOLDER` takes a program that is compiled already.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG RUST=docker.io/library/rust:1-bookworm

FROM ${RUST} AS binaries
COPY . /source
RUN cargo rustc --manifest-path /source/Cargo.toml --target-dir /target --release --locked \
        --package fissile-environments --bin fissile-server-env -- -C target-feature=+crt-static \
    && install --strip /target/release/fissile-server-env /

FROM ${BASE}
COPY --from=binaries /fissile-server-env /usr/local/bin/
ENV HOME=/tmp LANG=C.UTF-8
USER 10001:10001
EXPOSE 8888
ENTRYPOINT ["/usr/local/bin/fissile-server-env"]
