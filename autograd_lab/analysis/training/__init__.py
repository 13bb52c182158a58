"""What the charts remember of a training run, and the steps that they can look at again."""
