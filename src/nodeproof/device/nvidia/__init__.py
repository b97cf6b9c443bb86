"""NVIDIA's driver, compiler and libraries, and what each of its architectures can do.

They are called through ctypes. The official bindings serve one major version of CUDA each, while the libraries that
are sure to suit this driver are whichever came with the user's torch.
"""
