# By default it has everything. For inference alone: --build-arg PACKAGE="./inference[serve]"
FROM python:3.14-slim
ARG PACKAGE=".[serve,video]"
RUN --mount=type=bind,target=/source,rw cd /source && pip install --no-cache-dir "$PACKAGE"
RUN useradd --create-home netwright && install -d -o netwright /work
USER netwright
WORKDIR /work
# Weights are then kept in the folder that is mounted there, whichever user runs it.
ENV HF_HOME=/work/.huggingface XDG_STATE_HOME=/work/.state
ENTRYPOINT ["netwright"]
