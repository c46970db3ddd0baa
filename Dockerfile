# One image for the operator and for nodes. For GPUs, pass a BASE that has CUDA and Python 3.11+.
ARG BASE=python:3.11-slim
FROM ${BASE}

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
RUN getent passwd 1000 >/dev/null || useradd --uid 1000 --create-home shoal

# Dependencies first, so that a change to the code rebuilds in seconds.
# For Ray's libraries, pass EXTRAS=libraries, or some of them: EXTRAS=data,train.
# PACKAGES is for what else your programs need: PACKAGES="torch xgboost".
ARG EXTRAS=
ARG PACKAGES=
COPY pyproject.toml constraints.txt /src/
RUN python -c "import tomllib; p = tomllib.load(open('/src/pyproject.toml', 'rb'))['project']; \
names = filter(None, 'operator,gpu,${EXTRAS}'.split(',')); \
print(*p['dependencies'], *(r for n in names for r in p['optional-dependencies'][n]), sep='\n')" \
      >/src/requirements.txt \
    && python -m pip install --quiet -c /src/constraints.txt -r /src/requirements.txt $PACKAGES

COPY README.md LICENSE /src/
COPY runtime /src/runtime
COPY operator /src/operator
RUN python -m pip install --quiet --no-deps /src && rm -r /src

# `import ray` and the `ray` command are Shoal. They come ahead of Ray's wheel and its own core.
RUN python -m shoal.compat /opt/shoal-ray \
    && echo 'import sys; sys.path.insert(0, "/opt/shoal-ray")' \
      >"$(python -c 'import site; print(site.getsitepackages()[0])')/shoal-ray.pth"
ENV PATH=/opt/shoal-ray/bin:$PATH

# Under a read-only root a pod has another HOME, and must still find what `pip install` put here.
ENV PYTHONUSERBASE=/home/shoal/.local
RUN install --directory --owner=1000 /home/shoal

# A number, so that the kubelet can tell that it is not root.
USER 1000
WORKDIR /tmp
CMD ["shoal", "--help"]
