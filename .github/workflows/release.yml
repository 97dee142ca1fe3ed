# Builds the packages of a version tag, attaches them to its release, and publishes the wheel on PyPI.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

jobs:
  packages:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The version comes from `git describe`.
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - run: make test-fast
      - run: make dist
      - name: Install the wheel, and check that it has the tag's version
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          "$RUNNER_TEMP/venv/bin/gpuproc" version | grep -F "${GITHUB_REF_NAME#v}"
          "$RUNNER_TEMP/venv/bin/python" -c 'import gpuproc'
          .tools/wheel/bin/twine check --strict dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error
      - name: Attach the packages
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload --clobber "$GITHUB_REF_NAME" dist/gpuproc* dist/SHA256SUMS

  # PyPI trusts this workflow and environment by name, so there is no token. The job runs none of the repository's code.
  pypi:
    needs: packages
    runs-on: ubuntu-24.04
    environment:
      name: pypi
      url: https://pypi.org/p/gpuproc
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
