FROM python:3.11-slim

# The CPU build of torch is a tenth of the size. The GPU worker is built with https://pypi.org/simple.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# LightGBM links to the system's OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY constraints.txt /src/
RUN pip install --no-deps --index-url "$TORCH_INDEX" --constraint /src/constraints.txt torch
COPY . /src
RUN pip install --constraint /src/constraints.txt '/src[all]' && rm -rf /src

RUN useradd --uid 10001 --create-home seepage && install -d -o seepage -m 700 /data
USER 10001
ENV SEEPAGE_DATA_DIR=/data
VOLUME /data
EXPOSE 8000
CMD ["seepage", "serve", "--host", "0.0.0.0"]
