#   docker build -t model .
#   docker run --rm -p 127.0.0.1:8000:8000 model
FROM python:3.11-slim

WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt

COPY --chown=1000 model.onnx* *.py ./
USER 1000
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]
# A container's own loopback cannot be reached from outside it. `docker run -p` decides who may connect.
ENTRYPOINT ["python", "serve.py", "--host", "0.0.0.0"]
