# The image for a Kubernetes profile. torch's wheel brings CUDA, and the node brings the driver.
FROM python:3.14-slim-bookworm

# KubeRay's health probes call wget. Triton compiles C at run time, for torch.compile and some eager operations.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget && rm -rf /var/lib/apt/lists/*

# The build of torch, which must suit the nodes' driver and cards. The README says how to choose it.
ARG TORCH_BUILD=cu130
COPY . /src
# KubeRay hands over its job through Ray's dashboard, which is in the `default` extra.
RUN pip install --no-cache-dir uv \
    && uv pip install --system --no-cache --compile-bytecode --torch-backend="$TORCH_BUILD" \
        '/src[s3,detection]' 'ray[default]'

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver's libraries and nvidia-smi here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin

# The user is a number, because Kubernetes cannot tell from a name that it is not root.
RUN useradd --uid 1000 --user-group --create-home hazesweep
USER 1000:1000
WORKDIR /home/hazesweep
CMD ["hazesweep", "--help"]
