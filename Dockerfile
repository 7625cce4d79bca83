ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
# A folder of the context with bin/latchq, and any lib/ that it needs, to use in place of compiling.
ARG PREBUILT=
RUN [ -n "$PREBUILT" ] || { apt-get update && apt-get install --yes --no-install-recommends libclang-dev; }
WORKDIR /src
COPY . .
RUN if [ -n "$PREBUILT" ]; then cp -R "$PREBUILT" /out; else \
      cargo build --release --locked --package latchq && \
      install -D --strip target/release/latchq /out/bin/latchq && rm -r target; \
    fi

FROM ${RUNTIME_IMAGE}
COPY --from=build /out /usr/local
RUN ldconfig && useradd --system --uid 7400 --no-create-home latchq && \
    install -d -o latchq -m 700 /data /credentials /secrets
USER latchq
ENV LATCHQ_DIR=/data LATCHQ_LISTEN=0.0.0.0:7400 LATCHQ_PEER_LISTEN=0.0.0.0:7500 LATCHQ_CREDENTIALS=/credentials
EXPOSE 7400 7500
ENTRYPOINT ["latchq"]
CMD ["node"]
