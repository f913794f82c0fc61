# Compiles Go packages into plugins or servers. Build from the repository's root.
ARG BASE=docker.io/library/golang:1.26.8-bookworm

FROM ${BASE}
ENV CGO_ENABLED=1 GOFLAGS=-buildvcs=false GOTOOLCHAIN=local GOWORK=off \
    HOME=/tmp GOPATH=/tmp/go GOCACHE=/var/cache/go
# Plugins and servers each need the standard library compiled their own way, which would be most of each first build.
RUN mkdir /tmp/sample && cd /tmp/sample && go mod init sample \
    && echo 'package main; import (_ "encoding/json"; _ "net/http")' > sample.go \
    && go build -buildmode=plugin . && CGO_ENABLED=0 go build net/http encoding/json \
    && rm -rf /tmp/sample /tmp/.config && chown -R 10001:10001 $GOCACHE
COPY environments/build/go.sh /usr/local/bin/build
RUN chmod 755 /usr/local/bin/build && ln -s /usr/local/bin/build /build
USER 10001:10001
