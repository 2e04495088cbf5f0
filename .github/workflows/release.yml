# Builds the command and the Python wheel for Linux, macOS and Windows, and tries each. This workflow has never run.
# It publishes nothing: the files are the run's artifacts.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest image, since a binary needs a C library that is no older than its builder's.
          - { name: linux-x86_64, os: ubuntu-22.04 }
          - { name: linux-aarch64, os: ubuntu-22.04-arm }
          - { name: macos-aarch64, os: macos-latest }
          - { name: windows-x86_64, os: windows-latest, suffix: .exe }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      - name: Build the command
        run: |
          cargo build --release --locked
          mkdir backdrive
          cp target/release/backdrive${{ matrix.suffix }} README.md LICENSE-* backdrive
          # An archive keeps the permission to run it, which an artifact loses.
          tar --create --gzip --file backdrive-${{ matrix.name }}.tar.gz backdrive
      - name: Try the command
        run: >
          backdrive/backdrive optimize assets/digits.onnx --input assets/seven.png
          --minimize "cross_entropy(probabilities, 3)" --out three.png

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --manifest-path python/Cargo.toml --out wheels
          manylinux: "2_28"
      - name: Try the wheel
        run: |
          pip install wheels/*.whl
          python -I -c "
          import backdrive
          assert backdrive.load('assets/digits.onnx').eval('three.png')['probabilities'].argmax() == 3"

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            backdrive-${{ matrix.name }}.tar.gz
            wheels/*.whl
