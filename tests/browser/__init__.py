"""A package, so that pytest closes the browser and the server when these tests are done."""
