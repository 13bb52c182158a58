"""A recorded run as the user wrote it: named values, their gradients, and each backward step."""
