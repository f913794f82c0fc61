# Builds Python packages, with the compilers that a requirements.txt may need. Build from the repository's root.
ARG BASE=docker.io/library/python:3.11-bookworm

FROM ${BASE}
ENV HOME=/tmp LANG=C.UTF-8
COPY environments/build/python.py /usr/local/bin/build
RUN chmod 755 /usr/local/bin/build && ln -s /usr/local/bin/build /build
USER 10001:10001
