"""Put a wrong answer into words."""

from nodeproof.numerics.patterns import differing_bits
from nodeproof.records.evidence import Evidence


def describe(evidence: Evidence) -> str:
    """Continues a sentence that begins with the name of the device."""
    first, given = evidence.wrong[0], evidence.parameters
    place = first.position
    bits = differing_bits(int(first.expected_bits, 16), int(first.actual_bits, 16))
    flipped = (
        f"bit {bits[0]}"
        if len(bits) == 1
        else f"bits {', '.join(map(str, bits))}"
        if len(bits) <= 8
        else f"{len(bits)} bits"
    )
    values = f"{first.actual_bits} in place of {first.expected_bits}"
    more = f", and {evidence.count - 1:,} more" if evidence.count > 1 else ""
    if evidence.operation == "memory":
        address = f"offset {place['offset']:#x} (address {place['address']:#x})"
        return f"has faulty memory: {address} read {values} ({flipped}){more}"
    if evidence.operation == "unit":
        part = f"core {place['core']}" if "core" in place else f"SM {place['sm']}, lane {place['lane']}"
        unit = str(given["unit"]).replace("_", " ")
        if place.get("sm", 0) < 0:
            return f"did not run the {unit} test on every SM"
        return f"computes wrongly on {part}, in the {unit} test: {values}{more}"
    where = ", ".join(f"{name} {number}" for name, number in place.items())
    return f"computed a wrong {given['format']} product: {where} held {values} ({flipped}){more}"
