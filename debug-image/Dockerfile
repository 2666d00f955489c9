# Build from the repository root: docker build -f debug-image/Dockerfile .

FROM docker.io/library/debian:trixie-slim AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old

FROM python AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev python3-pip
COPY debug-image/requirements.txt /src/
# Behind a proxy that re-signs TLS, pass its certificates: --secret id=ca,src=FILE
RUN --mount=type=secret,id=ca \
    if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi; \
    pip install --no-cache-dir --root-user-action ignore --only-binary :all: --target /out/packages -r /src/requirements.txt
RUN mv /out/packages/bin/py-spy /out/
COPY debug-image/gpu-debug.c /src/
RUN gcc -Os -Wall -Wextra -Werror -static -s -o /out/gpu-debug /src/gpu-debug.c

FROM python
# BCC comes from Debian: the PyPI package of that name is unrelated.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libstdc++6 python3-bpfcc \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old
COPY --from=build /out/packages /usr/lib/python3/dist-packages
COPY --from=build /out/gpu-debug /out/py-spy /usr/local/bin/
CMD ["gpu-debug", "wait"]

# Last, so that a change to the code rebuilds nothing else.
COPY kubectl_gpudebug /usr/lib/python3/dist-packages/kubectl_gpudebug
RUN python3 -m compileall -q --invalidation-mode unchecked-hash /usr/lib/python3/dist-packages/kubectl_gpudebug
