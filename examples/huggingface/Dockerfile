FROM python:3.11-slim
RUN pip install --no-cache-dir accelerate==1.16.0 torch==2.13.0 transformers==5.27.1
WORKDIR /job
COPY train.py .
