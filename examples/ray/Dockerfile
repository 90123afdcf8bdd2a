FROM python:3.11-slim
RUN pip install --no-cache-dir 'ray[default,client]==2.61.0'
WORKDIR /job
COPY gather.py .
