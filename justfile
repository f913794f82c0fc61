# The project's tasks. docs/design/development.md says what each needs, and `.ci/run` runs them all.

set shell := ["bash", "-euo", "pipefail", "-c"]
set positional-arguments

# List the tasks
default:
    @just --list --unsorted

# Format the Rust code
format:
    for folder in . examples/pingora fuzz wasm; do (cd "$folder" && cargo fmt --all); done

# Check formatting, lints, types, licences, and duplicate and unused dependencies
lint:
    cargo fmt --all --check
    cargo machete
    cargo deny --locked check licenses bans
    cargo deny --locked --manifest-path wasm/Cargo.toml check --config deny.toml licenses
    .ci/lint-scripts
    cargo clippy --workspace --all-targets --locked --features fissile-tests/kafka -- -D warnings

# Run the tests that need no service
test *arguments:
    cargo test --workspace "$@"

# Check router-core's features one by one, the Pingora example and the fuzz targets
embedding:
    .ci/embedding

# Lint, build and test the WebAssembly runtime
wasm:
    .ci/wasm

# Run the tests that need a broker, a database or another program (after `just wasm`)
services *arguments:
    .ci/services "$@"

# Run the tests on a real one-node Kubernetes (as root, after `just wasm`)
cluster *arguments:
    .ci/cluster "$@"

# Run benchmarks, such as `just bench peers`
bench *arguments:
    python3 benches/peers/run.py "$@"

# Build with LTO and a profile of real traffic, for images and packages
dist *arguments:
    deploy/dist "$@"

# Write the generated files again: the CRDs, the manifest and the reference of commands
generate:
    UPDATE_CRDS=1 cargo test --workspace --test resources crds
    UPDATE_REFERENCE=1 cargo test --workspace reference
    deploy/render > deploy/fissile.yaml
