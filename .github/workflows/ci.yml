name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      CARGO_INCREMENTAL: "0"
      # The oldest Rust that Cargo.toml allows. A new release brings new lints.
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/setup-go@v5
        with:
          go-version-file: bridge/go.mod
          cache-dependency-path: bridge/go.sum
      - uses: Swatinem/rust-cache@v2
        with:
          cache-directories: ~/.cache/machine-controller-manager
      - run: .ci/run

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CARGO_INCREMENTAL: "0"
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          # Cargo cannot fetch from a shallow repository.
          fetch-depth: 0
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: Swatinem/rust-cache@v2
        with:
          cache-directories: ~/.cache/machine-controller-manager
      - run: cargo xtask install-check --aws

  images:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      matrix:
        include:
          # `start` is how Gardener starts each: the first by a command, the others by their entrypoint.
          - {target: machineset-controller, start: --entrypoint=./machine-controller-manager}
          - {target: machine-controller, start: ""}
          - {target: machine-controller-aws, start: ""}
    steps:
      - uses: actions/checkout@v4
      - run: docker build -f deploy/Dockerfile --target ${{ matrix.target }} -t image .
      - run: docker run --rm --read-only --cap-drop=ALL --network=none ${{ matrix.start }} image --version
