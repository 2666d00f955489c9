# A template. `make krew` and the release workflow write dist/gpu-debug.yaml from it, with the version, the archives'
# checksums and, for a release, their URLs. No archive matches a checksum of zeros.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gpu-debug
spec:
  version: v0.0.0
  shortDescription: Find out why a running GPU pod is slow
  description: |
    Traces the CUDA calls of a running pod with BPF, reads its GPU's figures,
    and says why the GPU is slow and how to fix it. The pod is not restarted,
    its code is not changed, and nothing is installed in the cluster first.
  caveats: |
    * Tracing adds a PRIVILEGED ephemeral container to the pod, which amounts
      to root on its node. You need the rights to patch
      pods/ephemeralcontainers and to create pods/exec. To check them:
        kubectl gpu-debug doctor
    * That container exits by itself, but its entry stays in the pod's spec
      and status until the pod is deleted.
    * For shell completion, run:
        kubectl gpu-debug completion install
  platforms:
    - selector:
        matchLabels:
          os: linux
          arch: amd64
      uri: kubectl-gpu-debug_linux_amd64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-gpu_debug
    - selector:
        matchLabels:
          os: linux
          arch: arm64
      uri: kubectl-gpu-debug_linux_arm64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-gpu_debug
    - selector:
        matchLabels:
          os: darwin
          arch: amd64
      uri: kubectl-gpu-debug_darwin_amd64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-gpu_debug
    - selector:
        matchLabels:
          os: darwin
          arch: arm64
      uri: kubectl-gpu-debug_darwin_arm64.tar.gz
      sha256: "0000000000000000000000000000000000000000000000000000000000000000"
      bin: kubectl-gpu_debug
