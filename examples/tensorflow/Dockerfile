FROM python:3.11-slim
RUN pip install --no-cache-dir tensorflow==2.22.0
WORKDIR /job
COPY allreduce.py .
