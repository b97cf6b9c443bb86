"""What each rank of the net checks runs."""
