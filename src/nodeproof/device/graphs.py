"""Record a GPU's work once, and replay it without the cost of launching each kernel."""

import torch

from nodeproof.device.clock import Operation


def capture_graph(operation: Operation) -> Operation:
    """A replay of what `operation` queues, on the same addresses. Capturing it does none of the work.

    Run the operation before: libraries cannot set themselves up during a capture.
    """
    graph = torch.cuda.CUDAGraph()
    # NCCL's watchdog thread calls the driver too, which would spoil a capture in the default mode.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        operation()
    return graph.replay
