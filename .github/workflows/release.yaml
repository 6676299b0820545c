# A tag such as v0.3.0 publishes the image and the chart to this repository's own packages, and makes a release.
# Only the last job publishes, so a mistake in any other leaves nothing behind.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: deploy/check-version "${GITHUB_REF_NAME#v}"

  test:
    needs: version
    uses: ./.github/workflows/test.yaml

  build:
    needs: version
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm}
          - {platform: darwin-amd64, runner: macos-15-intel}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the binary, and try it
        run: |
          binary=$(deploy/build-binary)
          cp "$binary" krule
          test "$(./krule --version)" = "krule ${GITHUB_REF_NAME#v}"
          ./krule test rules examples
          tar -czf "krule-${GITHUB_REF_NAME#v}-$PLATFORM.tar.gz" krule LICENSE rules
      - if: runner.os == 'Linux'
        run: deploy/build-image --binary krule "krule-${GITHUB_REF_NAME#v}-$PLATFORM.oci.tar"
      - uses: actions/upload-artifact@v7
        with:
          name: release-${{ matrix.platform }}
          path: krule-*

  vscode:
    needs: version
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Install Node
        run: |
          micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" nodejs=22
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - name: Package the extension
        working-directory: editors/vscode
        run: npm ci && npm run package
      - uses: actions/upload-artifact@v7
        with:
          name: release-vscode
          path: editors/vscode/krule-*.vsix
          if-no-files-found: error

  publish:
    needs: [test, build, vscode]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: release-*
          path: dist
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - name: Name the release, and install the tools
        run: |
          echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$RUNNER_TEMP/tools" \
            kubernetes-helm=4 syft=1
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - name: Make the manifest, the chart, the bill of materials and the checksums
        run: |
          deploy/build-manifest "$REPOSITORY" >dist/install.yaml
          sed --in-place "s|^  repository: \"\"|  repository: $REPOSITORY|" deploy/chart/values.yaml
          helm package deploy/chart --destination dist
          syft scan file:Cargo.lock --source-name krule --source-version "$VERSION" \
            --output "cyclonedx-json=dist/krule-$VERSION.cdx.json"
          cd dist && sha256sum -- install.yaml krule-* >SHA256SUMS
      - name: Publish
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            skopeo copy "oci-archive:krule-$VERSION-linux-$arch.oci.tar" "docker://$REPOSITORY:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$REPOSITORY:$VERSION" "$REPOSITORY:$VERSION"-{amd64,arm64}
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "krule-$VERSION.tgz" "oci://$REPOSITORY/charts"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
