# A tag such as v0.1.0 publishes the image and the chart to this repository's own packages, and the binaries
# and the chart to a release.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  build:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Name the image
        run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH" >>"$GITHUB_ENV"
      - name: Build the image
        run: |
          docker build --file deploy/Dockerfile --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Check that the tag is the crate's version
        run: test "$(docker run --rm "$IMAGE" --version)" = "krule ${GITHUB_REF_NAME#v}"
      - name: Pack the image's own binary
        run: |
          docker cp "$(docker create "$IMAGE"):/usr/local/bin/krule" krule
          tar --create --gzip --file "krule-${GITHUB_REF_NAME#v}-linux-$ARCH.tar.gz" krule LICENSE rules
      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: krule-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: linux-*
          path: dist
          merge-multiple: true
      - name: Name the release
        run: |
          echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
      - name: Join the images under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$REPOSITORY:$VERSION" "$REPOSITORY:$VERSION"-{amd64,arm64}
      - name: Publish the chart, pointing at that image
        run: |
          sed --in-place "s|^  repository: \"\"|  repository: $REPOSITORY|" deploy/chart/values.yaml
          helm package deploy/chart --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/krule-$VERSION.tgz" "oci://$REPOSITORY/charts"
      - name: Create the release
        working-directory: dist
        run: |
          sha256sum -- krule-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
