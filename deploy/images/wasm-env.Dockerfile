# The WebAssembly runtime. Build from the repository's root.
# `--build-context binaries=FOLDER` takes a program that is compiled already.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG RUST=docker.io/library/rust:1-bookworm

FROM ${RUST} AS binaries
COPY wasm /source
RUN cargo build --manifest-path /source/Cargo.toml --target-dir /target --release --locked \
    && install --strip /target/release/fissile-wasm-env /

FROM ${BASE}
COPY --from=binaries /fissile-wasm-env /usr/local/bin/
USER 10001:10001
EXPOSE 8888
ENTRYPOINT ["fissile-wasm-env"]
