# docker build -t clickmask .                            for CPUs
# docker build -t clickmask --build-arg VARIANT=cuda .   for NVIDIA GPUs
# Add --build-arg BAKE_MODEL=facebook/sam2.1-hiera-tiny for an image that needs no network.

# Debian keeps only its newest build of a package, so those cannot be pinned.
# hadolint global ignore=DL3008
FROM python:3.14-slim-trixie AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends redis-server tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
WORKDIR /src
COPY constraints.txt ./
ARG VARIANT=cpu
# PyPI's torch brings its own CUDA libraries, so the host needs only the driver.
RUN case "$VARIANT" in \
        cpu) set -- --index-url https://download.pytorch.org/whl/cpu --no-deps ;; \
        cuda) set -- ;; \
        *) echo "VARIANT is cpu or cuda." >&2; exit 1 ;; \
    esac \
    && pip install --no-cache-dir --constraint constraints.txt "$@" torch torchvision
COPY pyproject.toml README.md ./
COPY clickmask clickmask
COPY backend backend
COPY worker worker
RUN pip install --no-cache-dir --constraint constraints.txt . && mkdir -p /opt/models
ARG BAKE_MODEL=
RUN if [ -n "$BAKE_MODEL" ]; then \
        hf download "$BAKE_MODEL" config.json model.safetensors --local-dir "/opt/models/$BAKE_MODEL" \
        && chmod -R a+rX /opt/models; \
    fi

FROM base
RUN useradd --uid 10001 --create-home clickmask && install --directory --owner clickmask /weights
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/models /opt/models
ARG BAKE_MODEL=
ENV PATH=/opt/venv/bin:$PATH \
    CLICKMASK_WEIGHTS_DIR=/weights \
    CLICKMASK_MODEL=${BAKE_MODEL:+/opt/models/$BAKE_MODEL} \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /home/clickmask
VOLUME /weights
EXPOSE 9090
HEALTHCHECK --interval=30s --timeout=15s --start-period=60s CMD ["clickmask", "health"]
ENTRYPOINT ["tini", "--", "clickmask"]
CMD ["up", "--host", "0.0.0.0"]
