name: Wheels
on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [idaes_tnn/tape/**, setup.py, MANIFEST.in, .github/workflows/wheels.yml]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: pipx run --spec "cibuildwheel[uv]>=3,<4" cibuildwheel --output-dir dist
      - if: matrix.os == 'ubuntu-latest'
        run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist/
