# Ask the platform team before you change prod.
version: 1
images:
  - context: prod  # the A100 pool
    server: https://prod.example.com:6443
    image: registry.example.com/ml/gpu-debug@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    release: 0.0.9
    platforms:
      - linux/amd64
  # Set by hand.
  - context: default
    server: https://lab.example.com:6443
    image: registry.example.com/lab/gpu-debug:1
