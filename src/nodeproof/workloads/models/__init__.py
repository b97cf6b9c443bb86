"""What the model checks share: the table of models, and one loop that runs any of them."""
