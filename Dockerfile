# The image for a Kubernetes profile. torch's wheel brings CUDA, and the node brings the driver.
FROM python:3.11-slim-bookworm

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY . /src
# KubeRay hands over its job through Ray's dashboard, which is in the `default` extra.
RUN pip install --no-cache-dir '/src[s3,detection]' 'ray[default]'

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["hazesweep", "--help"]
