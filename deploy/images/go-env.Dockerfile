# The Go runtime. Build from the repository's root.
# A plugin loads only under the toolchain that compiled it, so GO must be the builder's BASE.
ARG BASE=docker.io/library/debian:bookworm-slim
ARG GO=docker.io/library/golang:1.26.8-bookworm

FROM ${GO} AS compiled
ENV CGO_ENABLED=1 GOFLAGS=-buildvcs=false GOTOOLCHAIN=local GOWORK=off
COPY environments/go /source
RUN cd /source && go build -o /go-env .

FROM ${BASE}
COPY --from=compiled /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=compiled /go-env /usr/local/bin/
ENV HOME=/tmp
USER 10001:10001
EXPOSE 8888
ENTRYPOINT ["go-env"]
