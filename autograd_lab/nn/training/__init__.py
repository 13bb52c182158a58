"""What surrounds `Model.train_step`: feeding it, compiling it, and running it on replicas."""
