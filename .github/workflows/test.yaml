name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  # An advisory can appear with no change here.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component rustfmt,clippy && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Allow the user namespace in which the image runs
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: |
          micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" cargo-deny=0.19
          PATH="$RUNNER_TEMP/tools/bin:$PATH" cargo deny --locked check advisories

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: docker build --file deploy/Dockerfile --tag krule .
      - name: Run it as the chart does, with no privilege and a read-only file system
        run: |
          docker run --rm --read-only --cap-drop ALL --network none --volume "$PWD/rules:/rules:ro" \
            krule rbac --rules /rules
