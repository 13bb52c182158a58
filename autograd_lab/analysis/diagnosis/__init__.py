"""What is numerically wrong with a step, found by replaying it in other arithmetic."""
