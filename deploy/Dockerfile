# Builds from the repository's root. The targets are `cpu`, which is the default, and `cuda`:
#
#   docker build -f deploy/Dockerfile -t tenfold:0.1.0 .
#   docker build -f deploy/Dockerfile -t tenfold:0.1.0-cuda --target cuda .
#
# With ORIGIN=prebuilt nothing is compiled, fetched or run: the file BINARY is copied onto the base.

ARG ORIGIN=source
ARG BUILD_BASE=rust:1.95-bookworm
# It needs glibc and libgcc, and for S3 the public certificate authorities.
ARG CPU_BASE=gcr.io/distroless/cc-debian12
ARG CUDA_BASE=nvidia/cuda:12.8.1-base-ubuntu24.04
# Kernels are compiled at run time, so NVRTC and the headers come from here. The rest of its gigabytes stay behind.
ARG CUDA_TOOLKIT=nvidia/cuda:12.8.1-devel-ubuntu24.04

FROM ${BUILD_BASE} AS source-cpu
COPY . /source
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo install --locked --path /source --root /out && mkdir /out/state

FROM ${BUILD_BASE} AS source-cuda
COPY . /source
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo install --locked --path /source --root /out --features cuda \
    && mkdir /out/state

FROM scratch AS prebuilt-cpu
ARG BINARY=tenfold
COPY ${BINARY} /out/bin/tenfold
WORKDIR /out/state

FROM prebuilt-cpu AS prebuilt-cuda
FROM ${ORIGIN}-cpu AS built-cpu
FROM ${ORIGIN}-cuda AS built-cuda
FROM ${CUDA_TOOLKIT} AS toolkit

FROM ${CUDA_BASE} AS cuda
COPY --from=toolkit /usr/local/cuda/include/ /opt/cuda/include/
COPY --from=toolkit /usr/local/cuda/lib64/libnvrtc.so.12 /usr/local/cuda/lib64/libnvrtc-builtins.so.12.? /opt/cuda/lib/
COPY --from=built-cuda --chmod=755 /out/bin/tenfold /usr/local/bin/tenfold
COPY --from=built-cuda --chown=65532:65532 /out/state /var/lib/tenfold
ENV CUDA_PATH=/opt/cuda \
    LD_LIBRARY_PATH=/opt/cuda/lib:/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HOME=/var/lib/tenfold \
    TENFOLD_STATE=/var/lib/tenfold
USER 65532:65532
WORKDIR /var/lib/tenfold
ENTRYPOINT ["/usr/local/bin/tenfold"]

FROM ${CPU_BASE} AS cpu
COPY --from=built-cpu --chmod=755 /out/bin/tenfold /usr/local/bin/tenfold
COPY --from=built-cpu --chown=65532:65532 /out/state /var/lib/tenfold
ENV HOME=/var/lib/tenfold \
    TENFOLD_STATE=/var/lib/tenfold
USER 65532:65532
WORKDIR /var/lib/tenfold
EXPOSE 7010 7011
ENTRYPOINT ["/usr/local/bin/tenfold"]
