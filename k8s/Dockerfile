# From the repository's root:
#   docker build -f k8s/Dockerfile -t playfleet:cpu --build-context game=Builds/Linux .
#   docker build -f k8s/Dockerfile -t playfleet:cuda --build-arg TORCH=cu130 .
# cu130 runs on a T4 and all newer cards, with driver 580 or later. cu126 is for older drivers and
# cards, and has no kernels for Blackwell.

# Empty, unless --build-context names a build's folder.
FROM scratch AS game

# PyTorch's wheels bring the CUDA libraries and the node brings the driver, so one base serves both.
# Every node of a Ray cluster must have the same Python and the same Ray.
FROM python:3.11-slim-bookworm

# Xvfb and Mesa draw camera games without a GPU. The submitter's probe calls wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        libgl1 libgl1-mesa-dri libglu1-mesa libxcursor1 libxi6 libxinerama1 libxrandr2 libxss1 \
        libxxf86vm1 mesa-vulkan-drivers wget xvfb \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /tmp/.X11-unix \
    && useradd --create-home --uid 1000 playfleet

# GKE mounts the node's driver here, and leaves finding it to the image.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin

ENV PIP_NO_CACHE_DIR=1 RAY_USAGE_STATS_ENABLED=0
ARG TORCH=cpu
RUN pip install torch==2.13.0 --index-url "https://download.pytorch.org/whl/${TORCH}"
RUN --mount=target=/source pip install ray==2.61.0 "/source[cluster,tensorboard,video]"

# A build that was made on Windows has no run bits.
COPY --from=game --chmod=755 / /game/

USER 1000
WORKDIR /home/playfleet
CMD ["playfleet", "--help"]
