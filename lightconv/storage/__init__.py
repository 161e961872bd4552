"""Where bytes lie: local files, archives and URLs, and the disk space that a run works in."""
