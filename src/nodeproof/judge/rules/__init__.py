"""The rules for one node. Each takes plain records and gives findings."""
