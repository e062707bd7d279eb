# Alpine's toolchain links statically, so the image needs nothing but the binary.
FROM rust:1.100-alpine AS build
RUN apk add --no-cache musl-dev
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package shardine \
    && mkdir -p /image/data \
    && cp target/release/shardine /image/

FROM scratch
# A new volume takes its owner from /data.
COPY --from=build --chown=65532:65532 /image/ /
USER 65532:65532
ENV SHARDINE_BIND=0.0.0.0 SHARDINE_DATA_DIR=/data
ENTRYPOINT ["/shardine"]
