"""Setting up and operating a federation of real machines."""
