FROM python:3.11-slim

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src && useradd --uid 10001 --create-home wasn

ENV PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1 MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728
USER wasn
WORKDIR /home/wasn
ENTRYPOINT ["wasn"]
