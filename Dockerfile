# The controller's image:  docker build -t REGISTRY/gpujob:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
ENV PIP_PYTHON=/opt/gpujob/bin/python
# Only the local cluster needs what is uninstalled. The root is read-only later, so compile here.
RUN python -m venv --without-pip /opt/gpujob \
 && python -m pip install --no-cache-dir --no-compile --constraint constraints.txt . \
 && python -m pip uninstall --yes py-rattler pyroute2 \
 && python -m compileall -q -j 0 /opt/gpujob/lib

FROM python:3.11-slim
COPY --from=build /opt/gpujob /opt/gpujob
ENV PATH=/opt/gpujob/bin:$PATH
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["gpujob"]
CMD ["controller"]
