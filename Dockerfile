FROM python:3.11-slim

# cpu or cuda. The CUDA build of torch brings its own libraries, so the host needs only a driver.
ARG DEVICE=cpu
ARG TORCH="torch==2.14.1 torchvision==0.29.1"

# Triton builds its launchers with a C compiler when it first runs, and torch.compile on a CPU needs C++.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*

RUN useradd --create-home --uid 1000 trainer \
    && install -d -o trainer /app /opt/venv \
    && install -d -m 1777 /app/runs /cache
USER trainer
WORKDIR /app
# USER: torch asks for a name, and `docker run --user` gives only a number.
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 XDG_CACHE_HOME=/cache MPLCONFIGDIR=/cache/matplotlib USER=trainer

# From the largest layer to the one that changes most often. uv knows where torch's CPU builds are kept.
RUN python -m venv /opt/venv \
    && case "$DEVICE" in \
        cpu) pip install uv && uv pip install --no-cache --python /opt/venv --torch-backend cpu $TORCH ;; \
        cuda) pip install $TORCH ;; \
        *) echo "DEVICE must be cpu or cuda" >&2; exit 1 ;; \
    esac

COPY --chown=trainer pyproject.toml .
RUN mkdir project configs && touch README.md project/__init__.py \
    && pip install --editable ".[export,hdf5,heic,loggers,optuna,pycocotools,ray,tfrecord,transformers]"

COPY --chown=trainer configs configs
COPY --chown=trainer project project

ENTRYPOINT ["python", "-m", "project"]
CMD ["--help"]
