# The Python runtime with FastAPI. Build from the repository's root, on the same BASE as python-builder.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE}
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp LANG=C.UTF-8
WORKDIR /app
COPY environments/python/requirements*.txt ./
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --no-deps --only-binary=:all: --disable-pip-version-check \
        --requirement requirements.txt --requirement requirements-fastapi.txt --requirement requirements-native.txt
COPY environments/python ./
# The official image ships no bytecode, and an instance can't save what it compiles.
RUN python3 -m compileall -q -x '/(test|tests|site-packages)/' . \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
USER 10001:10001
EXPOSE 8888
ENTRYPOINT ["python3", "-u", "server.py", "--fastapi"]
