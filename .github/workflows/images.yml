name: Images

on:
  workflow_call:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  build:
    # The images get this release's glibc.
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    strategy:
      matrix:
        image: [machineset-controller, machine-controller, machine-controller-aws]
    env:
      IMAGE: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
      - run: sudo apt-get update && sudo apt-get install --yes gcc-aarch64-linux-gnu qemu-user-static skopeo
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.image }}
      - run: cargo xtask images "$IMAGE" --arch amd64,arm64
      - name: Start each architecture's image in a container engine
        run: |
          for arch in amd64 arm64; do
            skopeo --override-arch "$arch" copy "oci-archive:target/images/$IMAGE.tar" "docker-archive:$arch.tar:image:$arch"
            docker load --input "$arch.tar"
            docker run --rm --platform "linux/$arch" --read-only --cap-drop=ALL --network=none "image:$arch" --version
          done
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.image }}
          path: target/images/${{ matrix.image }}.tar
          if-no-files-found: error
          retention-days: 7
