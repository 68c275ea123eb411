# Build and gate each target on Linux; on a Mac, compile it, replay its probes and test the Swift package.
name: release

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  UV_SYSTEM_PYTHON: "1"

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        target: [ja, zh, zh-batch]
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install, with the CPU build of torch
        run: pip install uv && uv pip install --torch-backend cpu .
      - run: vpack build --config configs/release.toml --target "$TARGET" --output dist
      - name: Keep the release, or the reports of a failed gate
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: built-${{ matrix.target }}
          path: dist

  compile:
    needs: build
    runs-on: macos-15
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install uv && uv pip install --editable ".[hf,dev]"
      - uses: actions/download-artifact@v8
        with:
          pattern: built-*
          merge-multiple: true
          path: dist
      - name: Compile and verify
        run: |
          for release in dist/*; do
            vpack compile "$release" --require-compiled
            vpack verify "$release" --runtime native
          done
      - name: Keep the releases, or the reports of a failed gate
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: compiled
          path: dist
      - name: Write the Swift package, and run its tests on Core ML
        shell: bash # with pipefail
        run: |
          vpack swift dist --output Models
          swift test --package-path Models -c release | tee swift-test.log
      - name: Keep the package, and the log with its receipt
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: swift
          path: |
            Models
            swift-test.log
      - name: Run the tests that need Core ML
        if: ${{ !cancelled() }}
        run: pytest -m macos
