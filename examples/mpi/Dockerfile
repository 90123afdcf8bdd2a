FROM debian:12-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      openmpi-bin openssh-client openssh-server python-is-python3 python3-mpi4py \
 && rm -rf /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
 && mkdir -p /run/sshd
WORKDIR /job
COPY allreduce.py sshd.sh ./
