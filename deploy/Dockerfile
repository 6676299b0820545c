# From the project's root: docker build -f deploy/Dockerfile -t localhost/krule:0.3.0 .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# The files are those of deploy/build-image, whose one layer is its largest blob.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    deploy/build-image /image.tar && mkdir /image /files && tar -xf /image.tar -C /image && \
    tar -xzf "$(ls -S /image/blobs/sha256/* | head -n 1)" -C /files

FROM scratch
COPY --from=build /files /
USER 65532:65532
ENV PATH=/usr/local/bin
EXPOSE 8080/tcp
ENTRYPOINT ["/usr/local/bin/krule"]
