# From the top of the repository: docker build -f docker/Dockerfile -t zarrgate .
# Both images must be the same Debian release, because the binary links to its C library.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUNTIME_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
ARG CARGO_PROFILE=release
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --profile "${CARGO_PROFILE}" --root /out

FROM ${RUNTIME_IMAGE}
# A new volume takes its owner and mode from this folder.
RUN install -d -o 10001 -g 10001 -m 0700 /cache
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/zarrgate /usr/local/bin/
COPY LICENSE /usr/share/doc/zarrgate/

# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
ENV ZARRGATE_BIND=0.0.0.0:8080 ZARRGATE_CACHE_DIR=/cache
VOLUME /cache
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=10m CMD ["zarrgate", "health"]
ENTRYPOINT ["zarrgate"]
CMD ["serve", "--demo"]
