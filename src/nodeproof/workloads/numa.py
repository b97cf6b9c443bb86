"""Choose the NUMA node of the host's buffers."""

import os

from nodeproof.records.inventory import Inventory


def bind_to_numa_node(inventory: Inventory, index: int | None) -> bool:
    """Call before allocating: pages come from the node of the thread that first touches them.

    Gives False if this process may use no CPU of that node.
    """
    for node in inventory.numa:
        if node.index == index:
            os.sched_setaffinity(0, node.cpus)
            return True
    return False
