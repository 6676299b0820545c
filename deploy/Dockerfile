# From the project's root: docker build -f deploy/Dockerfile -t krule .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin krule && cp target/release/krule /krule

# glibc and CA certificates; no shell and no package manager. Keep its Debian release the same as the builder's.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /krule /usr/local/bin/krule
# By number, so that the kubelet can check `runAsNonRoot`.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/krule"]
