FROM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -tags nomsgpack -ldflags=-s -o /out/ ./cmd/server ./cmd/worker ./cmd/twokey

FROM alpine:3.22
# curl is for the health checks. The sandbox needs bubblewrap, and prlimit from util-linux-misc.
RUN apk add --no-cache bubblewrap ca-certificates curl util-linux-misc \
 && addgroup -S -g 10001 twokey \
 && adduser -S -u 10001 -G twokey -h /var/lib/twokey twokey \
 && install -d -m 700 -o twokey -g twokey /var/lib/twokey/twokey-data
COPY --from=build /out/ /usr/local/bin/
USER 10001:10001
WORKDIR /var/lib/twokey
ENV TWOKEY_LISTEN=0.0.0.0:8080 TWOKEY_CONFIG=/etc/twokey/twokey.yaml
EXPOSE 8080
CMD ["server"]
