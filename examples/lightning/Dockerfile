FROM python:3.11-slim
RUN pip install --no-cache-dir lightning==2.6.6 numpy torch==2.13.0
WORKDIR /job
COPY train.py .
