# docker build -t my_project .
# docker run --gpus all --shm-size 8g -v "$PWD/runs:/app/runs" my_project fit --config image
FROM python:3.13-slim

# torch.compile needs a compiler.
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

# The dependencies come first, so that an edit to the code rebuilds only the last layers.
COPY --chown=trainer pyproject.toml .
COPY --chown=trainer vendor vendor
RUN python -m venv /opt/venv \
    && mkdir my_project configs && touch my_project/__init__.py \
    && pip install --editable ".[export,optuna,transformers]"

COPY --chown=trainer configs configs
COPY --chown=trainer my_project my_project

ENTRYPOINT ["python", "-m", "my_project"]
CMD ["--help"]
