self-hosted-runner:
  labels: [goldref-cuda, goldref-tpu, goldref-metal, goldref-vulkan]
