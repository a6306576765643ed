# One target for each program. From the repository's root:
#   docker build -f deploy/Dockerfile --target machineset-controller -t NAME .

FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .
RUN cargo fetch --locked

FROM source AS build-machineset-controller
RUN cargo build --release --locked --package machineset-controller

FROM source AS build-machine-controller
RUN cargo build --release --locked --package machine-controller

# The SDK takes 9 GB of memory to compile.
FROM source AS build-machine-controller-aws
RUN cargo build --release --locked --package machine-controller-aws

FROM debian:bookworm-slim AS runtime
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY LICENSE /usr/share/doc/machine-controller-manager/
# A number, since the kubelet cannot tell from a name that it is not root.
USER 65532:65532
WORKDIR /

# Gardener gives the machine controller no command, only arguments.
FROM runtime AS machine-controller-aws
COPY --from=build-machine-controller-aws /src/target/release/machine-controller-aws /machine-controller
EXPOSE 10259
ENTRYPOINT ["/machine-controller"]

FROM runtime AS machine-controller
COPY --from=build-machine-controller /src/target/release/machine-controller /machine-controller
EXPOSE 10259
ENTRYPOINT ["/machine-controller"]

# Gardener runs this one as ./machine-controller-manager.
FROM runtime AS machineset-controller
COPY --from=build-machineset-controller /src/target/release/machineset-controller /machine-controller-manager
EXPOSE 10258
ENTRYPOINT ["/machine-controller-manager"]
