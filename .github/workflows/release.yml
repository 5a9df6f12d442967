# Builds a wheel and an archive on each system, and tries them there. A tag also makes a draft of a release, which only
# the repository's writers can see. Nothing goes to PyPI.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.platform }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # Newer C headers than Debian 12's name functions that glibc 2.28 lacks.
          - { platform: linux-x86_64, runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          # Linked like this, the program needs no Visual C++ runtime.
          - { platform: windows-x86_64, runner: windows-2025, rustflags: -Ctarget-feature=+crt-static }
          - { platform: macos-aarch64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      RUSTUP_TOOLCHAIN: "1.95.0"
      MACOSX_DEPLOYMENT_TARGET: "11.0"
      RUSTFLAGS: ${{ matrix.rustflags }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: matrix.container
        run: apt-get update && apt-get install -y --no-install-recommends python3-venv
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: cargo xtask dist ${{ matrix.platform }}
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.platform }}
          if-no-files-found: error
          path: |
            target/dist/*.whl
            target/dist/*.tar.gz
            target/dist/*.zip

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - run: sha256sum -- lowburn-* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes lowburn-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
