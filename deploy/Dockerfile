# Build from the repository's root: docker build -f deploy/Dockerfile .
ARG BASE=python:3.13-slim-bookworm

FROM $BASE AS build
RUN python -m venv /opt/bolso
COPY . /source
RUN /opt/bolso/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
    "/source[kafka,parquet,redis,tracing]"

FROM $BASE
# A volume takes its owner from the folder that it is first mounted on.
RUN groupadd --gid 10001 bolso \
    && useradd --uid 10001 --gid bolso --no-create-home --shell /usr/sbin/nologin bolso \
    && install -d -o bolso -g bolso /keys/private /keys/public
COPY --from=build /opt/bolso /opt/bolso
ENV PATH=/opt/bolso/bin:$PATH PYTHONUNBUFFERED=1
# Kubernetes needs a numeric user to verify that it is not root.
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["bolso"]
CMD ["serve", "--host=0.0.0.0"]
