"""CUDA's libraries: NVRTC, cuBLAS and cuDNN."""
