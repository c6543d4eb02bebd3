# The same files and settings as `make image`, which needs no Docker.
FROM docker.io/library/rust:1.95-bookworm AS build
# It installs helm and kustomize from conda-forge.
COPY --from=docker.io/mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN make release && deploy/image/stage target/release /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin
USER 65532:65532
CMD ["pennant", "--help"]
