# docker build --target driver --tag pg-intake .
# docker build --target postgres --build-arg PG_MAJOR=18 --tag postgres-intake .
ARG PG_MAJOR=18

FROM rust:1.95-bookworm AS driver-build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package pg-intake --features kafka

FROM postgres:${PG_MAJOR}-bookworm AS extension-build
COPY --from=rust:1.95-bookworm /usr/local/cargo /usr/local/cargo
COPY --from=rust:1.95-bookworm /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates
WORKDIR /source
COPY . .
RUN scripts/package extension

FROM postgres:${PG_MAJOR}-bookworm AS postgres
RUN --mount=from=extension-build,source=/source/target/packages,target=/packages dpkg --install /packages/*.deb

FROM debian:bookworm-slim AS driver
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates libssl3 && rm -rf /var/lib/apt/lists/*
COPY --from=driver-build /source/target/release/pg-intake /usr/bin/pg-intake
USER 65534
WORKDIR /etc/pg-intake
ENTRYPOINT ["pg-intake"]
CMD ["serve"]
