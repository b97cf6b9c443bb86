"""The parts of the network checks that import torch, which the search for checks must not."""
