# The controller's image:  docker build -t REGISTRY/gpujob:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/gpujob \
 && /opt/gpujob/bin/pip install --no-cache-dir --constraint constraints.txt .
# Only the local cluster needs the first two, and nothing needs an installer.
RUN /opt/gpujob/bin/pip uninstall --yes py-rattler pyroute2 setuptools pip

FROM python:3.11-slim
COPY --from=build /opt/gpujob /opt/gpujob
ENV PATH=/opt/gpujob/bin:$PATH
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["gpujob"]
CMD ["controller"]
