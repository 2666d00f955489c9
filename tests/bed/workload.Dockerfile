# A CUDA application's image: it has the runtime, and the node supplies the driver. The context is build/gpusim.

# The same first step as in the debug image, so that it is built once.
FROM docker.io/library/debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /var/cache/debconf/*-old
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/opt/gpusim/lib PYTHONUNBUFFERED=1
COPY lib /opt/gpusim/lib
COPY bin /opt/gpusim/bin
COPY scenarios /opt/gpusim/scenarios
