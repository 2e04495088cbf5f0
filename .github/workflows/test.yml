name: test

on: [push, pull_request]

jobs:
  linux:
    name: Linux (lavapipe)
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  others:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Windows (WARP), os: windows-latest, backend: dx12 }
          - { name: macOS (Metal), os: macos-latest, backend: metal }
    runs-on: ${{ matrix.os }}
    env:
      WGPU_BACKEND: ${{ matrix.backend }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --release --all-features
