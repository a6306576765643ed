name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  version:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v4
      # A test keeps the chart's version equal to the programs'.
      - name: Compare the tag with the version
        run: |
          grep --line-regexp --fixed-strings "version: ${GITHUB_REF_NAME#v}" deploy/chart/Chart.yaml

  # It also builds the images that are published below.
  checks:
    needs: version
    uses: ./.github/workflows/ci.yml

  plugin:
    needs: version
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      matrix:
        include:
          # The oldest runners, so that the plugin also starts with an older glibc.
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: darwin-arm64, runner: macos-latest}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --release --locked --package kubectl-mcm
      - run: target/release/kubectl-mcm --version
      - run: tar -czf "kubectl-mcm-$GITHUB_REF_NAME-$PLATFORM.tar.gz" LICENSE -C target/release kubectl-mcm
      - uses: actions/upload-artifact@v4
        with:
          name: plugin-${{ matrix.platform }}
          path: kubectl-mcm-*.tar.gz
          if-no-files-found: error

  publish:
    needs: [checks, plugin]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {pattern: image-*, path: images, merge-multiple: true}
      - uses: actions/download-artifact@v4
        with: {pattern: plugin-*, path: assets, merge-multiple: true}
      - name: Push the images
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          for archive in images/*.tar; do
            name=$(basename "$archive" .tar)
            skopeo copy --all "oci-archive:$archive" "docker://ghcr.io/${GITHUB_REPOSITORY,,}/$name:${GITHUB_REF_NAME#v}"
          done
      - name: Push the chart
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          helm package deploy/chart --destination assets
          helm push assets/*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY,,}/charts"
      - name: Make the release
        run: |
          tar -czf "assets/crds-$GITHUB_REF_NAME.tar.gz" -C deploy crds
          cd assets
          sha256sum -- * > ../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- * ../SHA256SUMS
