name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    outputs:
      reference: ${{ steps.name.outputs.repository }}@${{ steps.push.outputs.digest }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the package's version
        run: |
          version=$(python3 -c 'from kubectl_gpudebug import __version__; print(__version__)')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but the package's version is $version"
            exit 1
          fi
      - name: Name the image after this repository
        id: name
        run: echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: push
        uses: docker/build-push-action@v6
        with:
          context: .
          file: debug-image/Dockerfile
          platforms: linux/amd64,linux/arm64
          tags: ${{ steps.name.outputs.repository }}:${{ github.ref_name }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          push: true

  archive:
    needs: image
    strategy:
      matrix:
        include:
          - { platform: linux_amd64, runner: ubuntu-24.04 }
          - { platform: linux_arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin_amd64, runner: macos-15-intel }
          - { platform: darwin_arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
    env:
      IMAGE: ${{ needs.image.outputs.reference }}
      ARCHIVE: dist/kubectl-gpu-debug_${{ matrix.platform }}.tar.gz
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: mamba-org/setup-micromamba@v2
      - run: pip install --editable .
      - run: python -m release stamp "$IMAGE"
      - run: python -m release krew
      - name: Play a demo from the archive
        run: |
          tar -xzf "$ARCHIVE" -C "$RUNNER_TEMP"
          "$RUNNER_TEMP/kubectl-gpu_debug" demo input-starved
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.platform }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  wheel-and-manifest:
    needs: [image, archive]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    env:
      IMAGE: ${{ needs.image.outputs.reference }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: pip install build --editable .
      - run: python -m release stamp "$IMAGE"
      - run: python -m build
      - run: python -m release manifest "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist
          if-no-files-found: error

  # The only job that may write to the repository runs none of the project's code or dependencies.
  publish:
    needs: [image, wheel-and-manifest]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: dist
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          IMAGE: ${{ needs.image.outputs.reference }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --notes "The default image is $IMAGE"
