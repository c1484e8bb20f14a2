"""Event files, and the disks and object stores that hold them. No Ray."""
