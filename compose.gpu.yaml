# docker compose -f compose.yaml -f compose.gpu.yaml up --build --detach
x-gpu: &gpu
  build:
    args:
      VARIANT: cuda
  environment:
    CLICKMASK_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  worker: *gpu
  trainer: *gpu
