# A SuperBench config for one GPU with 80 GB, of about three minutes on an H100. The baseline is SuperBench's own.
#   nodeproof sb run -l localhost -c one-gpu.yaml --output-dir out
#   nodeproof sb result diagnosis -d out/results-summary.jsonl -r rules.yaml -b h100-baseline.json --strict
version: v0.12
superbench:
  monitor: {enable: true, sample_duration: 1, sample_interval: 10}
  var:
    local: &local
      enable: true
      modes: [{name: local, proc_num: 1, prefix: "CUDA_VISIBLE_DEVICES={proc_rank}", parallel: yes}]
    pytorch: &pytorch
      enable: true
      frameworks: [pytorch]
      modes: [{name: torch.distributed, proc_num: 1, node_num: 1}]
    training: &training {num_warmup: 4, num_steps: 32, precision: [float32, float16], pin_memory: yes}
  benchmarks:
    kernel-launch: *local
    cublaslt-gemm: {<<: *local, parameters: {in_types: [bf16, fp16, fp8e4m3], shapes: ["8192,8192,8192"]}}
    mem-bw: *local
    gpu-burn: {<<: *local, parameters: {time: 5}}
    bert_models: {<<: *pytorch, models: [bert-large], parameters: {<<: *training, batch_size: 128, seq_len: 224}}
    resnet_models: {<<: *pytorch, models: [resnet50], parameters: {<<: *training, batch_size: 384}}
