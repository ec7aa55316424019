# The sandbox for a machine without a GPU. kernelgym builds it on first use, adding two requirements files
# that pin the judge's own versions, and mounts its own code when it starts a container.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

COPY install-system.sh /opt/build/
RUN sh /opt/build/install-system.sh
ENV PATH=/opt/venv/bin:${PATH}

ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
# torch is gigabytes, so it has a layer of its own that outlasts changes to the rest.
COPY install-python.sh torch.txt /opt/build/
RUN sh /opt/build/install-python.sh /opt/build/torch.txt
COPY runner.txt /opt/build/
RUN sh /opt/build/install-python.sh /opt/build/runner.txt

# Python's own images ship no bytecode, and a read-only container would compile it at every start.
RUN python -m compileall -q -x '/tests?/|-packages/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')"

USER 65534:65534
