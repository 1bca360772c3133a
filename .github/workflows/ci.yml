name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests need Debian, and make namespaces and guests. Without an init, nothing would reap their daemons.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      matrix:
        include:
          - {arch: amd64, target: x86_64-unknown-linux-gnu}
          - {arch: arm64, target: aarch64-unknown-linux-gnu}
    # A binary that is linked on Debian 12 runs with glibc 2.34.
    container:
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: |
          apt-get update
          apt-get install --yes --no-install-recommends buildah debhelper debian-archive-keyring jq mmdebstrap \
            python3-venv rpm gcc-aarch64-linux-gnu libc6-dev-arm64-cross
          rustup target add ${{ matrix.target }}
      - run: packaging/build-release --arch ${{ matrix.arch }} dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Check the files, and that the tag names their version
        run: |
          sha256sum --check ./*.sha256
          ls "ovn-reconciler_${GITHUB_REF_NAME#v}_amd64.deb"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." ./*
