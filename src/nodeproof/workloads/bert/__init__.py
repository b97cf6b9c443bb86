"""BERT pre-training on packed sequences: a plain fp32 path, and a fused one in bf16 or FP8."""
