"""What cudaenv knows and stores: versions, releases, the platform, the desired state and a prefix's state."""
