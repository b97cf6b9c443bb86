"""Host lists and Ansible inventories."""
