# Two images: `api` serves, and `worker` adds torch for CUDA and for training.

FROM python:3.14-slim-trixie AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source && cp /source/constraints.txt /wheel

FROM base AS runtime
# rasterio's wheels need libexpat from the system.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*
# The id is fixed, so that machines which share the data directory agree on its owner.
RUN useradd --uid 10001 --user-group --create-home wiltwatch \
    && install --directory --owner wiltwatch --group wiltwatch --mode 700 /data
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt /wheel/*.whl
ENV WILTWATCH_DATA_DIR=/data
VOLUME /data
WORKDIR /home/wiltwatch

FROM runtime AS worker
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt "$(echo /wheel/*.whl)[torch]"
USER wiltwatch
CMD ["wiltwatch", "worker"]

FROM runtime AS api
USER wiltwatch
EXPOSE 8000
CMD ["wiltwatch", "serve", "--host", "0.0.0.0"]
