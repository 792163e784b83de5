# For those who build with Docker: docker build --build-arg VERSION=v0.1.0 -t IMAGE .
# make image builds a smaller image without it.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -tags grpcnotrace -trimpath -o /berth \
    -ldflags "-s -w -X github.com/capi-berth/berth/internal/version.stamped=$VERSION" .

FROM debian:12-slim
# The CSI node plugin formats, checks and mounts disks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates e2fsprogs mount util-linux xfsprogs \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /berth /usr/local/bin/berth
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/berth"]
