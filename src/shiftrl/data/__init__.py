"""What methods learn from: transitions, tabular tasks, and domains that supply them."""
