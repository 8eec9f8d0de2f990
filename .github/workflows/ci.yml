name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: as ${{ matrix.user }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        user: [runner, root]
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt --target aarch64-unknown-linux-gnu
      - run: >-
          sudo --user ${{ matrix.user }}
          env PATH="$PATH" RUSTUP_HOME="$(rustup show home)" RUSTUP_TOOLCHAIN=1.95.0
          .ci/run
